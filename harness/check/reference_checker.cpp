#include "harness/check/reference_checker.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "engine/base/digest.h"
#include "harness/check/sequence.h"

namespace lockstep {

namespace {

using oracle::Rounding;
using Nodes = Watch::Nodes;

std::string bits_of(const Trace& trace) {
  Digest digest;
  for (const TracedNode& node : trace.nodes) {
    digest.add_values<uint64_t>(node.digests);
  }
  return digest.hex();
}

/// Only outputs that the trace has are computed, and the last token's, so that there is one.
std::vector<BatchToken> tokens_of_sequence(const Trace& trace) {
  const TracedNode* logits = trace.logits();
  const Rows rows = logits != nullptr ? rows_by_token(trace, *logits) : Rows(trace.tokens.size());
  std::vector<BatchToken> tokens(rows.size());
  for (size_t index = 0; index < rows.size(); ++index) {
    tokens[index] = {trace.tokens[index].token, 0,
                     !rows[index].empty() || index + 1 == rows.size()};
  }
  return tokens;
}

/// Each shift costs the reference one more pass over a whole context.
constexpr size_t kMostShifts = 64;

void add_earlier_contexts(std::span<const ShiftedContext> shifts, SharedModel& shared,
                          ReferenceModel& model) {
  if (!shifts.empty()) {
    // Layers that share a cache give a token's output only where its logits are wanted.
    std::vector<BatchToken> tokens = shifts.back().tokens;
    const std::vector<int64_t>& kept = shifts.back().kept;
    for (size_t row = 0; model.model().config().shared_kv_layers > 0 &&
                         row < std::min(kept.size(), model.tokens().size());
         ++row) {
      tokens[kept[row]].output |= model.tokens()[row].output;
    }
    auto earlier = std::make_unique<ReferenceModel>(shared, tokens, model.pool());
    add_earlier_contexts(shifts.first(shifts.size() - 1), shared, *earlier);
    model.carry(std::move(earlier), kept);
  }
}

void expect_vocabulary(const Model& model, const Trace& trace) {
  if (const TracedNode* output = trace.model_output();
      output != nullptr && output->row_shape.elements() != model.output_width()) {
    throw EngineFailure(fmt::format(
        "the engine has {} {}, and the model {}", output->row_shape.elements(),
        output->is_logits() ? "logits a token" : "values in an embedding", model.output_width()));
  }
}

}  // namespace

ReferenceChecker::ReferenceChecker(Checker& checker, Workload workload)
    : checker_(checker), workload_(std::move(workload)) {}

ReferenceChecker::~ReferenceChecker() = default;

SequenceReference& ReferenceChecker::text() {
  if (!text_) {
    std::vector<BatchToken> tokens;
    for (const ScriptToken& entry : workload_.script->actions.front().tokens) {
      tokens.push_back({entry.token, entry.slot, entry.output});
    }
    text_ = std::make_unique<SequenceReference>(*workload_.model, tokens, checker_.pool());
  }
  return *text_;
}

ReferenceFindings ReferenceChecker::check_text(const Side& side, const KnownPrecisions& known,
                                               RunsOfText runs) {
  ReferenceFindings findings = check_runs(side, known, runs);
  const std::optional<Workload> whole = with_every_output(workload_);
  if (!whole || side.can(Capability::kTransparent) || !findings.violations.empty()) {
    return findings;
  }
  if (!every_output_) {
    every_output_ = std::make_unique<ReferenceChecker>(checker_, *whole);
  }
  findings.merge(findings.layers == 0 ? every_output_->check_runs(side, known, {})
                                      : every_output_->check_head(side, known, findings.rounding));
  return findings;
}

ReferenceFindings ReferenceChecker::check_head(const Side& side, const KnownPrecisions& known,
                                               const Rounding& rounding) {
  const auto again = [&](const Watch& watch) { return record(workload_, side, {watch}).trace; };
  const Trace trace = again({Nodes::kLayers, true});
  // The head of the watched run speaks for the plain one only if both give the same logits.
  const Trace plain = again({.values = true});
  if (plain.model_output() == nullptr || trace.model_output() == nullptr ||
      plain.model_output()->digests != trace.model_output()->digests) {
    return check_runs(side, known, {.plain = &plain, .watched = &trace});
  }
  return compare_run(checker_, workload_, side, text(),
                     {.plain = trace,
                      .watched = trace,
                      .again = again,
                      .follows_logits = false,
                      .only_head = true},
                     {rounding.matmul, rounding.attention, rounding.other, rounding.logits});
}

ReferenceFindings ReferenceChecker::check_runs(const Side& side, const KnownPrecisions& known,
                                               RunsOfText runs) {
  const auto again = [&](const Watch& watch) { return record(workload_, side, {watch}).trace; };
  Both<Trace> own;
  if (runs.watched == nullptr && side.can(Capability::kNodes)) {
    runs.watched = &(own[0] = again({Nodes::kLayers, true}));
  }
  if (runs.plain == nullptr) {
    runs.plain =
        side.can(Capability::kTransparent) ? runs.watched : &(own[1] = again({.values = true}));
  }
  runs.watched = runs.watched != nullptr ? runs.watched : runs.plain;

  const std::string bits = bits_of(*runs.plain) + bits_of(*runs.watched);
  for (const auto& [earlier, precisions, findings] : by_bits_) {
    if (earlier == bits && precisions == known) {
      return findings;
    }
  }
  expect_vocabulary(workload_.model->model(), *runs.plain);
  ReferenceFindings findings =
      compare_run(checker_, workload_, side, text(), {*runs.plain, *runs.watched, again}, known);
  by_bits_.emplace_back(bits, known, findings);
  return findings;
}

ReferenceFindings ReferenceChecker::check_sequences(const Side& side, const KnownPrecisions& known,
                                                    std::vector<TraceRow> last_tokens) {
  ReferenceFindings all;
  // The plain run has the same shifts, so a wrong one makes no drift that would lead here.
  std::ranges::copy(last_tokens_after_shifts(workload_, side), std::back_inserter(last_tokens));
  std::ranges::sort(last_tokens, {},
                    [](const TraceRow& row) { return std::pair(row.step, row.position); });
  while (!last_tokens.empty() && all.violations.empty()) {
    const TraceRow last = last_tokens.back();
    const auto again = [&](const Watch& watch) {
      return record_sequence(workload_, side, last, watch).trace;
    };
    const bool has_layers = side.can(Capability::kNodes);
    const SequenceTrace watched = record_sequence(
        workload_, side, last, {has_layers ? Nodes::kLayers : Nodes::kResults, true});
    const Trace unwatched =
        has_layers && !side.can(Capability::kTransparent) ? again({.values = true}) : Trace{};
    const std::vector<TraceRow>& rows = watched.trace.tokens;
    last_tokens.pop_back();
    std::erase_if(last_tokens, [&](const TraceRow& token) {
      return std::any_of(
          rows.begin() + watched.first_checked(), rows.end(),
          [&](const TraceRow& row) { return row == token && row.step == token.step; });
    });
    if (rows.empty()) {
      all.is_partial = true;
      continue;
    }
    expect_vocabulary(workload_.model->model(), watched.trace);
    SequenceReference sequence(*workload_.model, tokens_of_sequence(watched.trace),
                               checker_.pool());
    const bool follows_logits = watched.shifts.size() <= kMostShifts;
    if (follows_logits) {
      add_earlier_contexts(watched.shifts, *workload_.model, sequence.model);
    } else {
      // Its first shifts are checked in place of them all.
      last_tokens.push_back(watched.shifts[kMostShifts].last);
    }
    // Where tokens are drawn, the run that nothing watched may have drawn others.
    const Trace& plain = unwatched.tokens == rows ? unwatched : watched.trace;
    all.merge(compare_run(checker_, workload_, side, sequence,
                          {plain, watched.trace, again, watched.first_checked(),
                           static_cast<int32_t>(watched.shifts.size()), follows_logits,
                           watched.event, watched.first_replayed},
                          known));
  }
  return all;
}

double ReferenceChecker::error_of(const Side& side) {
  const Trace trace = record(workload_, side, {{.values = true}}).trace;
  const std::optional<ShownSection> logits = shown_logits(text().model, trace);
  return logits ? text().whole().relative_error(logits->output) : HUGE_VAL;
}

bool ReferenceChecker::shows(const Side& side, const Violation& violation,
                             const Rounding& rounding) {
  const bool is_layer = violation.check == CheckKind::kLayer;
  if (violation.location.layer == kNoLayer && every_output_ &&
      every_output_->shows(side, violation, rounding)) {
    return true;
  }
  const Trace trace =
      record(workload_, side, {{is_layer ? Nodes::kLayers : Nodes::kResults, true}}).trace;
  return section_fails(checker_, workload_, side, text(), {trace, trace},
                       is_layer ? std::optional(violation.location.layer) : std::nullopt, rounding);
}

}  // namespace lockstep
