#include "harness/check/ceiling.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include <fmt/core.h>

#include "engine/models/forward.h"
#include "harness/check/quantile.h"
#include "harness/engines/model.h"

namespace lockstep {
namespace {

constexpr double kLeapFactor = 16;
constexpr double kOneTokenFactor = 3;

/// The largest difference so far at each token, by its sequence, step and position. A token's
/// inputs are its own and those of the earlier tokens of its sequence.
using Inherited = std::map<std::tuple<int32_t, int32_t, int32_t>, double>;

Inherited::key_type key_of(const RowDifference& row) {
  return {row.tokens[1].sequence, row.tokens[1].step, row.tokens[1].position};
}

void inherit(const NodeDifference& node, Inherited& inherited) {
  for (const RowDifference& row : node.by_row) {
    inherited[key_of(row)] = std::max(inherited[key_of(row)], row.relative);
  }
  std::map<int32_t, double> largest;
  for (auto& [key, relative] : inherited) {
    double& of_sequence = largest[std::get<0>(key)];
    relative = of_sequence = std::max(of_sequence, relative);
  }
}

Violation violation_at(const NodeDifference& node, const RowDifference& row, std::string message) {
  return {.check = CheckKind::kCeiling,
          .message = std::move(message),
          .location = node.location.at(row.tokens[1]),
          .step = row.tokens[1].step,
          .relative = row.relative};
}

/// With experts, most of the tokens from that one on must leap too.
std::optional<Violation> leap_in(const NodeDifference& node, Inherited& inherited,
                                 const Ceiling& ceiling) {
  constexpr int64_t kFewestWithExperts = 8;
  const auto leaps = [&](const RowDifference& row) {
    return row.relative > std::max(ceiling.leap, kLeapFactor * inherited[key_of(row)]);
  };
  const int64_t needed = ceiling.has_experts ? kFewestWithExperts : 1;
  int64_t later = std::ranges::count_if(node.by_row, leaps);
  for (auto row = node.by_row.begin(); later >= needed; ++row) {
    if (!leaps(*row)) {
      continue;
    }
    if (!ceiling.has_experts || 4 * later > 3 * (node.by_row.end() - row)) {
      return violation_at(
          node, *row,
          fmt::format("the relative difference leaps from {:.2g} to {:.2g} at position {}, "
                      "and {} rounding adds at most {}",
                      inherited[key_of(*row)], row->relative, row->tokens[1].position,
                      ceiling.precision, ceiling.leap));
    }
    --later;
  }
  return std::nullopt;
}

/// With experts one token may differ by any amount, and a run of tokens may not.
bool has_outlier(std::span<const double> rows, const Ceiling& ceiling) {
  constexpr double kAfterOtherExperts = 0.1;
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    if (ceiling.has_experts
            ? sustained_level(rows, row) > std::max(ceiling.relative / 2, kAfterOtherExperts)
            : rows[row] > kOneTokenFactor * ceiling.relative) {
      return true;
    }
  }
  return false;
}

std::optional<Violation> check_logits(const NodeDifference& node, const LogitsDifference& logits,
                                      const Ceiling& ceiling) {
  constexpr int64_t kFewestForFlips = 16;
  const double kl = logits.kl_mean();
  const int64_t flips = std::ssize(logits.flips);
  const bool mostly_flips = logits.rows >= kFewestForFlips && 3 * flips > 2 * logits.rows;
  const std::vector<double> rows = node.relative_by_row();
  const double relative =
      std::sqrt(std::inner_product(rows.begin(), rows.end(), rows.begin(), 0.0) /
                static_cast<double>(rows.size()));
  if (relative <= ceiling.relative && !(kl > ceiling.kl) && !mostly_flips &&
      !has_outlier(rows, ceiling)) {
    return std::nullopt;
  }
  const double worst = std::ranges::max(rows);
  const RowDifference& first = *std::ranges::find_if(
      node.by_row, [&](const RowDifference& row) { return row.relative * kLeapFactor >= worst; });
  const std::string message =
      node.location.node == kEmbeddingsRole
          ? fmt::format(
                "they differ by a relative {:.2g}, and by {:.2g} at most; the ceiling for {} "
                "rounding is {}",
                relative, worst, ceiling.precision, ceiling.relative)
          : fmt::format(
                "they differ by a relative {:.2g}, first at position {} and by "
                "{:.2g} at most, with a mean KL of {:.2g} and {} flips of {}; the "
                "ceiling for {} rounding is {}, with a mean KL of {}",
                relative, first.tokens[1].position, worst, kl, flips, logits.rows,
                ceiling.precision, ceiling.relative, ceiling.kl);
  Violation violation = violation_at(node, first, message);
  violation.relative = worst;
  return violation;
}

/// Logits follow from their token, among other things, and an embedding from its whole sequence.
bool has_unlike_inputs(const Trace& trace, const TracedNode& output) {
  std::map<int32_t, std::vector<Token>> sequences;
  for (const TraceRow& token : trace.tokens) {
    sequences[token.sequence].push_back(token.token);
  }
  std::set<std::vector<Token>> inputs;
  for (const TraceRow& row : trace.rows_of(output)) {
    inputs.insert(output.is_logits() ? std::vector{row.token} : sequences[row.sequence]);
  }
  return inputs.size() > 1;
}

}  // namespace

Ceiling Ceiling::of(const KnownPrecisions& known, SharedModel& model) {
  using enum oracle::Precision;
  const oracle::Precision shown =
      std::max({known.matmul.value_or(model.usual_precision()), known.attention.value_or(kF16Sums),
                known.other.value_or(kF32), known.logits.value_or(kF32),
                known.cache_bits > 0 ? kInt8 : kF32});
  const oracle::Precision coarsest = std::min(shown, known.limit.value_or(shown));
  Ceiling ceiling{0.1, 0.25, 0.25, "bf16 or int8"};
  if (coarsest < kTf32Truncated) {
    ceiling =
        coarsest == kF32 ? Ceiling{0.004, 0.01, 0.001, "f32"} : Ceiling{0.02, 0.05, 0.01, "f16"};
  }
  if (known.cache_bits > 0 && known.cache_bits < 8) {
    ceiling = {0.5, 1, 2, "4-bit cache"};
  }
  if (model.has_experts()) {
    const double size = std::max(coarsest < kTf32Truncated ? 0.2 : 0.5, ceiling.relative);
    ceiling = {ceiling.leap, size, size, ceiling.precision, true};
  }
  return ceiling;
}

std::optional<Violation> find_leap(const TraceComparator& comparator, const Ceiling& ceiling) {
  Inherited inherited;
  for (const NodeDifference& node : comparator.nodes()) {
    // Logits alone do not show what came before them.
    const bool has_inputs = !inherited.empty() || node.location.layer == 0;
    if (std::optional<Violation> leap =
            has_inputs ? leap_in(node, inherited, ceiling) : std::nullopt) {
      return leap;
    }
    inherit(node, inherited);
  }
  return std::nullopt;
}

std::optional<Violation> check_ceiling(const TraceComparator& comparator, const Ceiling& ceiling) {
  if (std::optional<Violation> leap = find_leap(comparator, ceiling)) {
    return leap;
  }
  for (const NodeDifference& node : comparator.nodes()) {
    if (node.location.is_model_output() && !node.by_row.empty()) {
      return check_logits(node, comparator.logits(), ceiling);
    }
  }
  return std::nullopt;
}

std::optional<Violation> check_watched_run(const Trace& plain, const Trace& watched,
                                           const Ceiling& ceiling, ThreadPool& pool) {
  TraceComparator comparator(&pool);
  comparator.against(plain).add(watched);
  std::optional<Violation> violation = check_ceiling(comparator, ceiling);
  if (violation) {
    violation->message = "between a watched and an unwatched run, " + violation->message;
  }
  return violation;
}

std::optional<Violation> find_constant_logits(const Trace& trace) {
  const TracedNode* logits = trace.model_output();
  if (logits == nullptr || logits->values.empty()) {
    return std::nullopt;
  }
  const std::span<const float> first = logits->row(0);
  const std::vector<TraceRow>& rows = trace.rows_of(*logits);
  const bool is_flat = first.size() > 1 &&
                       std::ranges::count(first, first[0]) == std::ssize(first) &&
                       std::isfinite(first[0]);
  const bool ignores_tokens =
      std::ranges::count(logits->digests, logits->digests[0]) == std::ssize(rows) &&
      has_unlike_inputs(trace, *logits) && all_finite(first);
  if (!is_flat && !ignores_tokens) {
    return std::nullopt;
  }
  return Violation{CheckKind::kCeiling,
                   logits->is_logits()
                       ? "they are constant, so the engine is broken or the model has no logits"
                       : "they are constant",
                   logits->location().at(rows[0]), rows[0].step};
}

}  // namespace lockstep
