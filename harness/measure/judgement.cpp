#include "harness/measure/judgement.h"

#include <cmath>

#include "reference/oracle/differences.h"

namespace lockstep {
namespace {

constexpr int64_t kFewestForRms = 256;

/// Never NaN, which every later comparison would let pass.
double share_of_bound(float value, double truth, double bound) {
  if (std::isnan(value) || std::isnan(truth)) {
    return std::isnan(value) == std::isnan(truth) ? 0 : HUGE_VAL;
  }
  if (value == truth || (std::isinf(value) && value == static_cast<float>(truth))) {
    return 0;
  }
  const double share = std::abs(value - truth) / bound;
  return std::isnan(share) ? HUGE_VAL : share;
}

std::optional<double> rms_score(std::span<const float> values, const oracle::Truth& truth) {
  double squares = 0;
  int64_t count = 0;
  for (size_t i = 0; i < truth.rms_units.size(); ++i) {
    if (truth.rms_units[i] > 0) {
      const double score = share_of_bound(values[i], truth.result.values[i], truth.rms_units[i]);
      squares += score * score;
      ++count;
    }
  }
  if (count < kFewestForRms) {
    return std::nullopt;
  }
  return std::sqrt(squares / static_cast<double>(count));
}

}  // namespace

std::string Judgement::complaint() const {
  const std::string place = node ? *node + ": " : "";
  if (first && std::isinf(worst)) {
    return fmt::format("{}value {} is {:.9g} and the oracle's is {:.9g}", place, first->index,
                       first->value, first->reference);
  }
  if (first) {
    return fmt::format(
        "{}value {} is {:.9g} and the oracle's is {:.9g}; the worst error is {:.3g} times its "
        "bound",
        place, first->index, first->value, first->reference, worst);
  }
  return fmt::format("{}the RMS error is {:.3g} times what float32 allows: a loss of precision",
                     place, rms.value_or(0));
}

void Judgement::keep_worse(const Judgement& other) {
  if (holds() && other.node && (!node || other.worst > worst)) {
    *this = other;
  }
}

Judgement judge(std::span<const float> values, const oracle::Truth& truth, bool random_inputs) {
  LOCKSTEP_ASSERT(!values.empty() && values.size() == truth.bounds.size());
  Judgement judgement;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const double share = share_of_bound(values[i], truth.result.values[i], truth.bounds[i]);
    judgement.worst = std::max(judgement.worst, share);
    if (share > 1 && !judgement.first) {
      judgement.first = {i, values[i], truth.result.values[i]};
    }
  }
  if (random_inputs) {
    judgement.rms = rms_score(values, truth);
  }
  return judgement;
}

std::string derivative_complaint(double error) {
  return error <= oracle::kDifferenceTolerance
             ? ""
             : fmt::format("the oracle's gradient is {:.3g} of its norm from finite differences",
                           error);
}

}  // namespace lockstep
