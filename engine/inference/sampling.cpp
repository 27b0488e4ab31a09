// Probabilities become integer weights, whose sums are exact in any order. So selection can stand
// in for sorting, and no result depends on how the standard library selects.
#include "engine/inference/sampling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "engine/base/error.h"
#include "engine/inference/distribution.h"
#include "engine/math/log64.h"
#include "engine/math/random.h"

namespace lockstep {
namespace {

/// The weight of the likeliest token. One that is less likely by more than this is never drawn.
constexpr double kLargestWeight = 0x1p40;
/// e to this power, times kLargestWeight, is less than 1.
constexpr double kNegligible = -28;
/// The weights of this many tokens add up to less than 2^63.
constexpr size_t kLargestVocabulary = size_t{1} << 22;

struct Candidate {
  float logit;
  Token token;
  int64_t weight = 0;
};

/// In the order of their tokens, between any two steps.
using Candidates = std::vector<Candidate>;

constexpr auto kRanksBefore = [](const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
};

/// The tokens with logits above `floor`.
Candidates all_above(std::span<const float> logits, double floor) {
  Candidates kept;
  kept.reserve(logits.size());
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] > floor) {
      kept.push_back({logits[token], static_cast<Token>(token)});
    }
  }
  return kept;
}

/// The best `count` of them. Most tokens take one comparison, with the worst that was last kept.
Candidates best_above(std::span<const float> logits, double floor, int64_t count) {
  Candidates kept;
  const auto thin_out = [&] {
    std::nth_element(kept.begin(), kept.begin() + count - 1, kept.end(), kRanksBefore);
    kept.resize(count);
    floor = kept.back().logit;
  };
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] > floor) {
      kept.push_back({logits[token], static_cast<Token>(token)});
      if (std::ssize(kept) == 2 * count) {
        thin_out();
      }
    }
  }
  if (std::ssize(kept) > count) {
    thin_out();
  }
  std::ranges::sort(kept, {}, &Candidate::token);
  return kept;
}

/// Returns the sum of the weights. They are made a piece at a time, which the compiler can
/// vectorise.
int64_t weigh(Candidates& candidates, double largest, double temperature) {
  std::array<double, 256> piece;
  int64_t total = 0;
  for (size_t first = 0; first < candidates.size(); first += piece.size()) {
    const size_t length = std::min(piece.size(), candidates.size() - first);
    for (size_t i = 0; i < length; ++i) {
      // The limit keeps subnormals, which are slow, out of the arithmetic.
      piece[i] = std::max((candidates[first + i].logit - largest) / temperature, kNegligible);
    }
    for (size_t i = 0; i < length; ++i) {
      piece[i] = math::exp64(piece[i]) * kLargestWeight;
    }
    for (size_t i = 0; i < length; ++i) {
      total += candidates[first + i].weight = static_cast<int64_t>(piece[i]);
    }
  }
  return total;
}

/// The candidate at which the weights, in order of rank, first add up to `needed`. It halves the
/// range that holds that one.
Candidate last_needed(Candidates candidates, int64_t needed) {
  auto first = candidates.begin();
  auto end = candidates.end();
  while (end - first > 1) {
    const auto middle = first + (end - first) / 2;
    std::nth_element(first, middle, end, kRanksBefore);
    int64_t better = 0;
    for (auto candidate = first; candidate != middle; ++candidate) {
      better += candidate->weight;
    }
    if (better >= needed) {
      end = middle;
    } else {
      needed -= better;
      first = middle;
    }
  }
  return *first;
}

void keep_nucleus(Candidates& candidates, double largest, double share) {
  const int64_t total = weigh(candidates, largest, 1);
  const int64_t needed =
      min64(total, static_cast<int64_t>(std::ceil(share * static_cast<double>(total))));
  // Tokens this light cannot, all together, weigh more than what is left out.
  const int64_t light = (total - needed) / std::ssize(candidates);
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < light; });
  const Candidate last = last_needed(candidates, needed);
  std::erase_if(candidates,
                [&](const Candidate& candidate) { return kRanksBefore(last, candidate); });
}

void check_share(std::string_view name, float share) {
  if (std::isnan(share) || share < 0 || share > 1) {
    refuse("{}: expected 0 to 1, got {}", name, share);
  }
}

}  // namespace

void check_sampling(const Sampling& sampling) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    refuse("temperature: expected a finite number from 0, got {}", sampling.temperature);
  }
  if (sampling.top_k < 0) {
    refuse("top_k: expected 0 or more, got {}", sampling.top_k);
  }
  check_share("top_p", sampling.top_p);
  check_share("min_p", sampling.min_p);
}

Token sample(std::span<const float> logits, const Sampling& sampling, int64_t index) {
  check_sampling(sampling);
  if (logits.empty() || logits.size() > kLargestVocabulary) {
    refuse("expected 1 to {} logits, got {}", kLargestVocabulary, logits.size());
  }
  const Token best = most_likely(logits);
  const double largest = logits[best];
  if (sampling.temperature == 0 || !std::isfinite(largest)) {
    return best;
  }

  // What has no weight at either temperature, 1 or the user's, need not be looked at again.
  // Beside a huge logit the first term would vanish, and the floor must lie below that logit.
  const double floor =
      largest + kNegligible * std::max(1.0F, sampling.temperature) - std::abs(largest) * 0x1p-50;
  Candidates candidates = sampling.top_k > 0 && sampling.top_k < std::ssize(logits)
                              ? best_above(logits, floor, sampling.top_k)
                              : all_above(logits, floor);
  if (sampling.top_p < 1) {
    keep_nucleus(candidates, largest, sampling.top_p);
  }
  if (sampling.min_p > 0) {
    const double least = math::log64(sampling.min_p);
    std::erase_if(candidates,
                  [&](const Candidate& candidate) { return candidate.logit - largest < least; });
  }

  // A point in the sum of weights, so that a small change of the logits seldom changes the token.
  const int64_t total = weigh(candidates, largest, sampling.temperature);
  math::Random random(sampling.seed, "sample");
  random.skip(index);
  int64_t point =
      min64(total - 1, static_cast<int64_t>(random.uniform() * static_cast<double>(total)));
  return std::ranges::find_if(
             candidates,
             [&](const Candidate& candidate) { return (point -= candidate.weight) < 0; })
      ->token;
}

}  // namespace lockstep
