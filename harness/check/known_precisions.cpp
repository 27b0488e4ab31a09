#include "harness/check/known_precisions.h"

#include <algorithm>

#include "harness/engines/model.h"

namespace lockstep {
namespace {

using enum oracle::Precision;
using oracle::Precision;
using oracle::Rounding;

bool is_f16_or_finer(const Rounding& rounding) {
  return rounding.coarsest() <= kF16Sums;
}

std::optional<Precision> format_of_layers(const Trace& trace) {
  std::optional<Precision> finest;
  for (const TracedNode& node : trace.nodes) {
    if (node.is_layer_output() && !node.values.empty()) {
      finest = std::min(finest.value_or(kBf16), oracle::storage_of(node.values));
    }
  }
  return finest;
}

}  // namespace

KnownPrecisions known_precisions(const KnownPrecisions& declared, const KnownPrecisions& found) {
  KnownPrecisions known = declared;
  known.merge(found);
  return known;
}

KnownPrecisions coarser_of(const KnownPrecisions& a, const KnownPrecisions& b) {
  const auto if_both = [](const auto& x, const auto& y) {
    return x && y ? std::max(x, y) : std::nullopt;
  };
  return {if_both(a.matmul, b.matmul), if_both(a.attention, b.attention),
          std::max(a.other, b.other),  std::max(a.logits, b.logits),
          if_both(a.limit, b.limit),   oracle::fewer_bits(a.cache_bits, b.cache_bits)};
}

KnownPrecisions after_smaller_batch(KnownPrecisions known, const Rounding& smaller,
                                    SharedModel& model) {
  if (!known.matmul && known.logits != kBf16 && is_f16_or_finer(smaller) &&
      model.usual_precision() == kF16) {
    known.limit = kF16Sums;
  }
  return known;
}

std::vector<Rounding> possible_roundings(const KnownPrecisions& known, SharedModel& model,
                                         const Trace& watched, int32_t shifts) {
  std::vector<Rounding> usual = {{},
                                 {kF16, kF16, kF16},
                                 {kF16Sums, kF16Sums, kF16, kF16},
                                 {kBf16, kBf16, kBf16},
                                 {kBf16, kBf16, kBf16, kBf16}};
  if (oracle::is_int8(model.usual_precision())) {
    usual.insert(usual.end(), {{kInt8, kF16Sums, kF16}, {kInt8UnroundedSums, kF16Sums, kF16}});
  }
  const auto chosen = [&](std::optional<Precision> shown, Precision otherwise) {
    const Precision precision = shown.value_or(otherwise);
    return std::min(precision, known.limit.value_or(precision));
  };
  const std::optional<Precision> residual = format_of_layers(watched);
  std::vector<Rounding> all;
  for (const Rounding& one : usual) {
    const Precision other = chosen(known.other, one.other);
    const Rounding rounding{chosen(known.matmul, one.matmul),
                            chosen(known.attention, one.attention),
                            other,
                            chosen(residual, std::min(one.residual, other)),
                            shifts,
                            chosen(known.logits, kF32),
                            known.cache_bits};
    if (std::ranges::count(all, rounding) == 0 &&
        one.coarsest() <= known.limit.value_or(one.coarsest())) {
      all.push_back(rounding);
    }
  }
  return all;
}

Rounding finest_fitting(std::span<const Rounding> possible, const RatioLevel& level) {
  constexpr double kUsualMedian = 1.1;
  constexpr double kFewTokens = 0.05;
  for (size_t index = 0; index + 1 < possible.size(); ++index) {
    if (level(possible[index], 0.5) <= kUsualMedian) {
      return possible[index];
    }
    // BF16 and int8 spare no token, so a few that are as near as plain F16 rule them out.
    if (is_f16_or_finer(possible[index]) && !is_f16_or_finer(possible[index + 1]) &&
        level(possible[std::max<size_t>(index, 1) - 1], kFewTokens) <= 1) {
      return possible[index];
    }
  }
  return possible.back();
}

}  // namespace lockstep
