// add, mul, scale, silu and gelu.
#include <cmath>
#include <functional>
#include <numbers>

#include "reference/oracle/ops.h"

namespace lockstep::oracle {
namespace {

template <typename Operation>
Truth one_rounding(const Request& inputs) {
  Truth truth = blank(inputs[0].shape());
  const Array second = broadcast(inputs[1], inputs[0].shape());
  for (size_t i = 0; i < second.values.size(); ++i) {
    truth.result.values[i] = Operation{}(inputs[0].values[i], second.values[i]);
    truth.bounds[i] = kUnit * std::abs(truth.result.values[i]) + kUnderflow;
  }
  return truth;
}

/// x / (1 + e^t), where t = exponent(x) takes `exponent_roundings`. Their error reaches y through
/// the logistic function's slope; exp, the sum and the quotient add their own. Where e^t overflows
/// a float the result is zero, and the truth is below |x| 2^-127.
template <typename Exponent>
Truth gated(const Request& inputs, double exponent_roundings, const Exponent& exponent) {
  constexpr double kNearOverflow = 88.7;
  const Array& x = inputs[0];
  Truth truth = blank(x.shape());
  for (size_t i = 0; i < x.values.size(); ++i) {
    const double t = exponent(x.values[i]);
    const double y = x.values[i] / (1 + std::exp(t));
    truth.result.values[i] = y;
    if (!inputs.declared) {
      continue;
    }
    const double inherited =
        std::expm1(roundings(exponent_roundings) * std::abs(t) / (1 + std::exp(-t)));
    const double relative = t > kNearOverflow ? 1 : inherited + roundings(kExpRoundings + 2);
    truth.bounds[i] = relative * std::abs(y) + kUnderflow;
  }
  return truth;
}

}  // namespace

Truth compute(const Add& /*op*/, const Request& inputs) {
  return one_rounding<std::plus<double>>(inputs);
}

Truth compute(const Mul& /*op*/, const Request& inputs) {
  return one_rounding<std::multiplies<double>>(inputs);
}

Truth compute(const Scale& op, const Request& inputs) {
  const Array factor{{DType::kF32, {1}}, {op.factor}};
  return one_rounding<std::multiplies<double>>(
      {{&inputs[0], &factor}, inputs.declared, inputs.pool});
}

Truth compute(const Silu& /*op*/, const Request& inputs) {
  return gated(inputs, 0, [](double x) { return -x; });
}

Truth compute(const Gelu& /*op*/, const Request& inputs) {
  // A constant, the square, the sum and the product each round.
  return gated(inputs, 4, [](double x) {
    return -2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  });
}

}  // namespace lockstep::oracle
