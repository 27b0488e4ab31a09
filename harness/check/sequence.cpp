#include "harness/check/sequence.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "engine/math/random.h"

namespace lockstep {
namespace {

using enum Action::Kind;

/// The nodes with values that one token of an evaluation has.
Trace row_of(const Trace& trace, const TraceRow& token, bool with_logits) {
  Trace row{.tokens = {token}};
  for (const TracedNode& node : trace.nodes) {
    const std::vector<TraceRow>& rows = trace.rows_of(node);
    const int64_t index = std::ranges::find(rows, token) - rows.begin();
    if (index < std::ssize(rows) && !node.values.empty() && (with_logits || !node.is_logits())) {
      row.nodes.push_back({.name = node.name,
                           .op = node.op,
                           .layer = node.layer,
                           .per_output = node.is_logits(),
                           .row_shape = node.row_shape,
                           .digests = {node.digests[index]},
                           .values = {node.row(index).begin(), node.row(index).end()}});
      row.outputs.resize(node.is_logits() ? 1 : row.outputs.size(), token);
    }
  }
  return row;
}

/// Of the last layer on which a cell depends. Layers after it may be computed only for outputs.
uint64_t digest_of_layers(const Trace& trace, size_t token) {
  uint64_t digest = 0;
  uint64_t last = 0;
  for (const TracedNode& node : trace.nodes) {
    if (node.is_layer_output()) {
      digest = last;
      last = node.per_output || node.values.empty() ? last : node.digests[token];
    }
  }
  return digest;
}

class SequenceRecorder {
 public:
  SequenceRecorder(const Script& script, const TraceRow& last, bool hides_replays)
      : last_(last),
        hides_replays_(hides_replays),
        keeps_prefixes_(script.has(kReuse)),
        keeps_others_(keeps_prefixes_ || script.has(kRestore)) {}

  /// Returns whether the last token is still to come.
  bool follow(const RunStep& step) {
    if (step.starts_pass) {
      slots_.assign(step.slots.size(), {});
      prefixes_.clear();
    }
    if (!step.evaluates()) {
      apply(*step.action, step.reused, step.slots[step.action->slot].length);
    }
    for (size_t index = 0; index < step.tokens.size(); ++index) {
      const TraceRow& token = step.trace.tokens[index];
      Sequence& sequence = slots_[step.tokens[index].slot];
      if (keeps_others_ || token.sequence == last_.sequence) {
        append(sequence, row_of(step.trace, token, token.sequence == last_.sequence),
               digest_of_layers(step.trace, index));
      }
      if (token == last_ && step.index == last_.step) {
        finish(sequence, step.event_of(token));
        return false;
      }
    }
    return true;
  }

  SequenceTrace take() && { return std::move(result_); }

 private:
  struct Cell {
    std::shared_ptr<const Trace> row;
    uint64_t prefix = 0;  ///< Of the tokens and shifts that led to it.
    uint64_t layers = 0;
    bool follows_replay = false;
    bool is_ambiguous = false;
  };

  struct Sequence {
    std::vector<Cell> cells;
    std::vector<ShiftedContext> shifts;
    bool was_replayed = false;

    uint64_t prefix_with(Token token) const {
      return math::mix(math::mix((cells.empty() ? 1 : cells.back().prefix) + shifts.size()) +
                       token);
    }
  };

  void append(Sequence& sequence, Trace row, uint64_t layers) {
    const uint64_t prefix = sequence.prefix_with(row.tokens.front().token);
    const Cell& cell = sequence.cells.emplace_back(
        Cell{std::make_shared<Trace>(std::move(row)), prefix, layers, sequence.was_replayed});
    if (keeps_prefixes_) {
      Cell& first = prefixes_.try_emplace(prefix, cell).first->second;
      first.is_ambiguous = first.is_ambiguous || first.layers != cell.layers;
    }
  }

  static void shift(Sequence& sequence, int64_t keep, int64_t discard) {
    ShiftedContext& context = sequence.shifts.emplace_back();
    context.last = sequence.cells.back().row->tokens.front();
    for (int64_t index = 0; index < std::ssize(sequence.cells); ++index) {
      context.tokens.push_back({sequence.cells[index].row->tokens.front().token, 0, index == 0});
      if (index < keep || index >= keep + discard) {
        context.kept.push_back(index);
      }
    }
    sequence.cells.erase(sequence.cells.begin() + keep, sequence.cells.begin() + keep + discard);
  }

  /// `length` is what the action left of its sequence.
  void apply(const Action& action, int64_t reused, int64_t length) {
    Sequence& sequence = slots_[action.slot];
    std::vector<Cell>& cells = sequence.cells;
    if (action.kind == kSave) {
      saved_ = sequence;
    } else if (action.kind == kRestore) {
      sequence = saved_;
    } else if (action.kind == kShift && !cells.empty()) {
      shift(sequence, action.length, action.discard);
    } else if (action.kind == kRollback && !cells.empty()) {
      sequence.was_replayed |= hides_replays_ && length < std::ssize(cells);
      cells.resize(length);
      if (!sequence.shifts.empty()) {
        std::vector<int64_t>& kept = sequence.shifts.back().kept;
        kept.resize(std::min(kept.size(), cells.size()));
      }
    } else {
      sequence = {.was_replayed = hides_replays_ && action.kind == kReuse && reused > 0};
    }
    // A hit that gave too much has failed another check, and leaves this sequence short.
    for (int64_t index = 0;
         action.kind == kReuse && index < min64(reused, std::ssize(action.tokens) - 1); ++index) {
      if (const auto known = prefixes_.find(sequence.prefix_with(action.tokens[index].token));
          known != prefixes_.end()) {
        cells.push_back(known->second);
      }
    }
  }

  void finish(const Sequence& sequence, const ScriptEvent& event) {
    if (std::ssize(sequence.cells) != last_.position + 1) {
      return;
    }
    const auto replayed = std::ranges::find_if(sequence.cells, &Cell::follows_replay);
    result_ = {.shifts = sequence.shifts,
               .event = event,
               .first_replayed = replayed - sequence.cells.begin()};
    for (const Cell& cell : sequence.cells) {
      result_.trace.append(*cell.row);
    }
    if (std::ranges::any_of(sequence.cells, &Cell::is_ambiguous)) {
      std::erase_if(result_.trace.nodes, std::not_fn(&TracedNode::is_logits));
    }
  }

  TraceRow last_;
  bool hides_replays_;
  bool keeps_prefixes_;
  bool keeps_others_;
  std::vector<Sequence> slots_;
  Sequence saved_;
  std::unordered_map<uint64_t, Cell> prefixes_;  ///< The first evaluation of each.
  SequenceTrace result_;
};

}  // namespace

std::vector<TraceRow> last_tokens_after_shifts(const Workload& workload, const Side& side) {
  std::map<std::pair<int64_t, int32_t>, TraceRow> last;  // By pass and request.
  std::set<std::pair<int64_t, int32_t>> shifted;
  int64_t pass = 0;
  const auto follow = [&](const RunStep& step) {
    pass += step.starts_pass ? 1 : 0;
    if (step.action->kind == kShift) {
      shifted.emplace(pass, step.action->request);
    }
    for (const TraceRow& token : step.trace.tokens) {
      if (shifted.contains({pass, token.sequence})) {
        last[{pass, token.sequence}] = token;
      }
    }
    return true;
  };
  RunRequest request;
  request.on_step = follow;
  if (workload.script->has(kShift)) {
    run(workload, side, request);
  }
  std::vector<TraceRow> tokens;
  tokens.reserve(last.size());
  for (const auto& [place, token] : last) {
    tokens.push_back(token);
  }
  return tokens;
}

SequenceTrace record_sequence(const Workload& workload, const Side& side, const TraceRow& last,
                              const Watch& watch) {
  // Another engine's replays are part of the run, and an exact one's have the bits that were
  // traced.
  SequenceRecorder recorder(
      *workload.script, last,
      side.can(Capability::kReadableCache) && !side.engine->description().exact);
  run(workload, side,
      {.watch = watch, .on_step = [&](const RunStep& step) { return recorder.follow(step); }});
  return std::move(recorder).take();
}

}  // namespace lockstep
