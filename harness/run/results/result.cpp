#include "harness/run/results/result.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "engine/backends/cpu/isa.h"
#include "engine/base/error.h"
#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "engine/ops/orders.h"
#include "harness/check/section_reference.h"
#include "harness/support/home.h"
#include "harness/support/process.h"
#include "harness/trace/sketch.h"

namespace lockstep {
namespace {

std::vector<std::string> concluding_problems(const Report& report) {
  std::vector<std::string> problems;
  if (report.cases.empty() && (!report.shard || report.shard->total == 0)) {
    problems.emplace_back("there is no case to run, and a run of nothing does not pass");
  } else if (!report.cases.empty() &&
             report.count(Status::kSkipped) == std::ssize(report.results)) {
    problems.emplace_back("every result was skipped, and a skip is not a pass");
  }
  const auto cut_short = std::ranges::find(report.results, true, &Result::incomplete);
  if (cut_short != report.results.end()) {
    problems.push_back(fmt::format("{} with {} did not run to its end: {}", cut_short->case_name,
                                   cut_short->setup.to_string(), cut_short->reason.value_or("")));
  }
  // Another shard may reach it.
  if (const std::optional<std::string>& forced = report.forced_kernel;
      forced && !report.shard &&
      (!report.kernels.contains(*forced) || report.kernels.at(*forced) == 0)) {
    problems.push_back(
        fmt::format("kernel {} never ran (`lockstep info --kernels` lists them)", *forced));
  }
  return problems;
}

std::vector<std::string> concluding_notes(const Report& report) {
  std::vector<std::string> notes;
  std::map<std::string, int64_t> reasons;
  for (const Result& result : report.results) {
    if (result.not_compared) {
      ++reasons[*result.not_compared];
    }
  }
  notes.reserve(reasons.size() + 1);
  for (const auto& [reason, count] : reasons) {
    notes.push_back(fmt::format("Not compared, {}: {}.", with_commas(count), reason));
  }
  if (report.cases.empty() && report.shard && report.shard->total > 0) {
    notes.emplace_back("There are more shards than cases, and none fell to this one.");
  }
  return notes;
}

}  // namespace

Environment Environment::here() {
#if defined(__clang__)
  const char* compiler = __VERSION__;
#else
  const char* compiler = "GCC " __VERSION__;
#endif
  return {.lockstep = std::string(version()),
          .build = build_digest(),
          .numerics = kNumericsVersion,
          .compiler = compiler,
          .system = system_name(),
          .processor = processor_name(),
          .cores = available_cores(),
          .isas = cpu::supported_isas()};
}

std::optional<std::string> shared_replay(const ReplayWords& words) {
  if (!words) {
    return std::nullopt;
  }
  std::vector<std::string> quoted;
  for (const std::string& word : *words) {
    quoted.push_back(word == "$PROMPT" || word == "$TOKENS" ? '"' + word + '"'
                                                            : shell_join({word}));
  }
  return join(quoted, " ");
}

void Result::set_replay(std::vector<std::string> words) {
  replay = shell_join(words);
  for (size_t index = 1; index < words.size(); ++index) {
    if (const std::string& flag = words[index - 1]; flag == "--prompt" || flag == "--tokens") {
      words[index] = flag == "--prompt" ? "$PROMPT" : "$TOKENS";
    }
  }
  replay_words = std::move(words);
}

void Result::check(CheckKind kind, const std::string& failure) {
  if (!measured) {
    assertion_failed("only a setup that ran can be checked", __FILE__, __LINE__);
  }
  measured->checks.push_back(
      {kind, failure.empty(), failure.empty() ? std::nullopt : std::optional(failure)});
  if (status == Status::kFailed) {
    return;
  }
  status = failure.empty() ? Status::kPassed : Status::kFailed;
  if (!failure.empty()) {
    reason = fmt::format("{}: {}", name_of(kind), failure);
  }
}

std::set<CheckKind> Result::failed_checks() const {
  std::set<CheckKind> kinds;
  for (const Check& made : measured ? measured->checks : std::vector<Check>{}) {
    if (!made.passed && !made.excused) {
      kinds.insert(made.kind);
    }
  }
  return kinds;
}

void Result::excuse(const std::set<CheckKind>& kinds) {
  // A failure may also be an exception after the last check.
  if (!measured || std::ranges::all_of(measured->checks, &Check::passed)) {
    return;
  }
  status = Status::kPassed;
  reason.reset();
  for (Check& made : measured->checks) {
    if (!made.passed && kinds.contains(made.kind)) {
      made.excused = true;
    } else if (!made.passed && !made.excused && !reason) {
      status = Status::kFailed;
      reason = fmt::format("{}: {}", name_of(made.kind), made.detail.value_or(""));
    }
  }
}

void Report::add(Outcome outcome) {
  libraries.merge(outcome.libraries);
  for (const std::string& kernel : outcome.offered_kernels) {
    kernels.try_emplace(kernel, 0);
  }
  for (const std::string& text : outcome.notes) {
    note(text);
  }
  for (Result& result : outcome.results) {
    if (result.measured) {
      for (const std::string& kernel : result.measured->kernels) {
        ++kernels[kernel];
      }
    }
    results.push_back(std::move(result));
  }
}

void Report::note(const std::string& text) {
  if (std::ranges::find(notes, text) == notes.end()) {
    notes.push_back(text);
  }
}

void Report::conclude() {
  std::ranges::copy(concluding_problems(*this), std::back_inserter(problems));
  std::ranges::copy(concluding_notes(*this), std::back_inserter(notes));
}

void Report::withdraw_conclusions() {
  for (const std::string& problem : concluding_problems(*this)) {
    std::erase(problems, problem);
  }
  for (const std::string& text : concluding_notes(*this)) {
    std::erase(notes, text);
  }
}

int64_t Report::count(Status status) const {
  return std::ranges::count(results, status, &Result::status);
}

int64_t Report::count_not_compared() const {
  return std::ranges::count_if(
      results, [](const Result& result) { return result.not_compared.has_value(); });
}

int64_t Report::count_held_to_ceiling() const {
  return std::ranges::count_if(results, [](const Result& result) {
    return result.status == Status::kPassed && !result.not_compared && result.measured &&
           result.measured->fingerprint && !result.measured->reference;
  });
}

bool Report::is_incomplete() const {
  return count(Status::kFailed) == 0 && std::ranges::count(results, true, &Result::incomplete) > 0;
}

bool Report::passed() const {
  return problems.empty() && count(Status::kFailed) == 0 &&
         (count(Status::kPassed) > 0 || (shard && cases.empty()));
}

Movement Movement::between(const Fingerprint& before, const Fingerprint& after) {
  Movement movement{before.sketch.empty()
                        ? std::nullopt
                        : std::optional(sketch_distance(before.sketch, after.sketch)),
                    before.tolerance, before.perplexity, after.perplexity};
  // The errors of single predictions average out, down to a bias that rounding may have.
  const double root = std::sqrt(static_cast<double>(after.predictions.value_or(1)));
  movement.loss_tolerance = movement.tolerance * std::max(12 / root, 0.5);
  if (before.precision && after.precision && before.precision != after.precision) {
    movement.precision_change = fmt::format("{} to {}", *before.precision, *after.precision);
  }
  return movement;
}

/// A fault in the likeliest few logits hardly moves the rest, but moves the loss.
bool Movement::is_rounding() const {
  const double loss = perplexity_before && perplexity_after
                          ? std::abs(std::log(*perplexity_after / *perplexity_before))
                          : 0;
  return relative.value_or(0) <= tolerance && loss <= loss_tolerance;
}

bool Movement::is_graver_than(const Movement& other) const {
  return is_rounding() == other.is_rounding()
             ? relative.value_or(0) * other.tolerance > other.relative.value_or(0) * tolerance
             : other.is_rounding();
}

std::string Movement::to_string() const {
  std::string text =
      relative
          ? fmt::format("the logits moved by a relative {:.2g}, where rounding accounts for {:.2g}",
                        *relative, tolerance)
          : "the earlier logits were not kept";
  if (perplexity_before && perplexity_after) {
    text += fmt::format("; perplexity went from {:.6g} to {:.6g}", *perplexity_before,
                        *perplexity_after);
  }
  return precision_change ? text + "; the precision went from " + *precision_change : text;
}

std::map<std::string, std::string> hashes_of(const Measurements& measured) {
  const ModelInput input = measured.input.value_or(ModelInput{});
  return {{"model", input.model_digest.value_or("")}, {"tokens", input.tokens_digest}};
}

Levels levels_of(const Measurements& measured) {
  Levels levels = {{"drift", measured.drift.difference.relative}};
  if (const std::optional<ModelEffect>& effect = measured.drift.effect) {
    levels["kl"] = effect->kl_mean;
    levels["flips"] = static_cast<double>(effect->flips);
    if (effect->loss_change) {
      levels["perplexity"] = std::abs(std::expm1(effect->loss_change->mean));
    }
  }
  if (measured.accuracy) {
    levels["error"] = measured.accuracy->difference.relative;
  } else if (measured.reference && measured.reference->error) {
    levels["error"] = *measured.reference->error;
  }
  if (measured.gap && measured.gap->effect) {
    levels["gap"] = measured.gap->difference.relative;
  }
  if (measured.bound) {
    levels["bound"] = std::max(measured.bound->worst, measured.bound->rms.value_or(0));
  }
  if (const std::optional<ReferenceFigures>& reference = measured.reference) {
    const double ratio = std::max(reference->layer_ratio, reference->logits_ratio).value_or(0);
    if (!(ratio <= kRatioLimit)) {
      levels["bound"] = std::max(ratio / kRatioLimit, levels["bound"]);
    }
  }
  for (auto& [name, level] : levels) {
    level = std::isnan(level) ? HUGE_VAL : level;  // A NaN would lose every comparison.
  }
  return levels;
}

void raise_to(Levels& levels, const Levels& others) {
  for (const auto& [name, level] : others) {
    levels[name] = std::max(levels[name], level);
  }
}

std::string describe_move(const std::string& figure, double before, double after) {
  return fmt::format("{} {} from {} to {}", figure, after > before ? "grew" : "shrank",
                     level_text(figure, before), level_text(figure, after));
}

std::string describe_growth(const Levels& before, const Levels& after, double limit, double floor) {
  std::vector<std::string> moves;
  for (const auto& [figure, level] : before) {
    if (after.contains(figure) && has_grown(level, after.at(figure), limit, floor)) {
      moves.push_back(describe_move(figure, level, after.at(figure)));
    }
  }
  return join(moves);
}

std::string small_number(double value) {
  return value == 0 ? "0" : fmt::format("{:.2e}", value);
}

std::string level_text(const std::string& figure, double value) {
  return figure == "flips" ? fmt::format("{:.0f}", value) : small_number(value);
}

}  // namespace lockstep
