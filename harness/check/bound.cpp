#include "harness/check/bound.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "reference/oracle/differences.h"
#include "reference/oracle/truth.h"

namespace lockstep {
namespace {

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

int64_t count_sums(const oracle::Truth& truth) {
  return std::ranges::count_if(truth.rms_units, [](double unit) { return unit > 0; });
}

}  // namespace

std::string BoundScore::failure() const {
  const std::string place = (node ? *node + ": " : "") + (remark.empty() ? "" : remark + "; ");
  if (holds()) {
    return "";
  }
  if (!first) {
    return fmt::format("{}the RMS error is {:.3g} times what {} allows: a loss of precision", place,
                       rms.value_or(0), remark.empty() ? "float32" : "that");
  }
  return fmt::format(
      "{}value {} is {:.9g} and the oracle's is {:.9g}{}", place, first->index, first->value,
      first->reference,
      std::isinf(worst) ? "" : fmt::format("; the worst error is {:.3g} times its bound", worst));
}

void BoundScore::keep_worse(const BoundScore& other) {
  if (holds() && other.node && (!node || other.worst > worst || !other.holds())) {
    *this = other;
  }
}

BoundScore score(std::span<const float> values, const oracle::Truth& truth, bool random_inputs) {
  LOCKSTEP_ASSERT(!values.empty() && values.size() == truth.bounds.size());
  BoundScore result;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const double share = share_of_bound(values[i], truth.result.values[i], truth.bounds[i]);
    result.worst = std::max(result.worst, share);
    if (share > 1 && !result.first) {
      result.first = {i, values[i], truth.result.values[i]};
    }
  }
  if (random_inputs && count_sums(truth) >= kFewestForRms) {
    result.rms = rms_score(values, truth);
  }
  return result;
}

double rms_score(std::span<const float> values, const oracle::Truth& truth) {
  double squares = 0;
  for (size_t i = 0; i < truth.rms_units.size(); ++i) {
    if (truth.rms_units[i] >= 0) {
      const double share = share_of_bound(values[i], truth.result.values[i], truth.rms_units[i]);
      squares += share * share;
    }
  }
  return squares == 0 ? 0 : std::sqrt(squares / static_cast<double>(max64(count_sums(truth), 1)));
}

std::string derivative_failure(double error) {
  return error <= oracle::kDifferenceTolerance
             ? ""
             : fmt::format("the oracle's gradient is {:.3g} of its norm from finite differences",
                           error);
}

}  // namespace lockstep
