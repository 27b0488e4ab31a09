#include "engine/inference/distribution.h"

#include <array>

#include "engine/math/log64.h"
#include "engine/math/scalar.h"

namespace lockstep {
namespace {

/// The sum of `term(i)` in order. Terms are made a piece at a time, which the compiler can
/// vectorise.
template <typename Term>
double sum_of(size_t count, const Term& term) {
  std::array<double, 256> piece;
  double sum = 0;
  for (size_t first = 0; first < count; first += piece.size()) {
    const size_t length = std::min(piece.size(), count - first);
    for (size_t i = 0; i < length; ++i) {
      piece[i] = term(first + i);
    }
    for (size_t i = 0; i < length; ++i) {
      sum += piece[i];
    }
  }
  return sum;
}

}  // namespace

Token most_likely(std::span<const float> logits) {
  Token best = 0;
  float largest = -math::kInfinity;
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] > largest) {
      largest = logits[token];
      best = static_cast<Token>(token);
    }
  }
  return best;
}

double log_partition(std::span<const float> logits) {
  const double largest = logits[most_likely(logits)];
  return largest + math::log64(sum_of(logits.size(),
                                      [&](size_t i) { return math::exp64(logits[i] - largest); }));
}

double kl_divergence(std::span<const float> p, double p_partition, std::span<const float> q,
                     double q_partition) {
  // With d = log(q / p), each term p (e^d - 1 - d) is positive and of second order in d. The usual
  // -p d would leave a divergence of 1e-12 to cancellation, and to the partitions' last bits.
  const double shift = p_partition - q_partition;
  return sum_of(p.size(), [&](size_t i) {
    const double d = (static_cast<double>(q[i]) - p[i]) + shift;
    const double probability = math::exp64(p[i] - p_partition);
    const double small = probability * d * d * math::taylor_series<2, 1, 5>(d);
    const double large = math::exp64(q[i] - q_partition) - probability * (1 + d);
    return d * d < 1e-4 ? small : large;
  });
}

}  // namespace lockstep
