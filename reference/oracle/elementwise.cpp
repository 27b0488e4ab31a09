// The ops whose every output depends on one element of each input.
#include <algorithm>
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

/// A value, and how far float32 may stray from it as a share of its size.
struct Bounded {
  double value;
  double relative;
};

/// `element(i)` gives the Bounded of each output. `underflows` is the absolute error besides.
template <typename Element>
Truth each_element(const Request& inputs, double underflows, const Element& element) {
  Truth truth = blank(inputs[0].shape());
  for (size_t i = 0; i < truth.bounds.size(); ++i) {
    const Bounded y = element(i);
    truth.result.values[i] = y.value;
    if (inputs.declared) {
      truth.bounds[i] =
          (y.value == 0 ? 0 : y.relative * std::abs(y.value)) + underflows * kUnderflow;
    }
  }
  return truth;
}

/// x / (1 + e^t), where t takes `exponent_roundings`. Their error reaches y through the logistic
/// function's slope; exp, the sum and the quotient add their own. Where e^t overflows a float the
/// result is zero, and the truth is below |x| 2^-127.
Bounded gated(const Request& inputs, double x, double t, double exponent_roundings) {
  constexpr double kNearOverflow = 88.7;
  const double y = x / (1 + std::exp(t));
  if (!inputs.declared || t > kNearOverflow) {
    return {y, 1};
  }
  const double inherited =
      std::expm1(roundings(exponent_roundings) * std::abs(t) / (1 + std::exp(-t)));
  return {y, inherited + roundings(kExpRoundings + 2)};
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
  const std::vector<double>& x = inputs[0].values;
  return each_element(inputs, 1, [&](size_t i) { return gated(inputs, x[i], -x[i], 0); });
}

Truth compute(const Sigmoid& /*op*/, const Request& inputs) {
  return each_element(inputs, 1,
                      [&](size_t i) { return gated(inputs, 1, -inputs[0].values[i], 0); });
}

/// It is computed in float64, and so rounds little more than once.
Truth compute(const Softplus& /*op*/, const Request& inputs) {
  return each_element(inputs, 1, [&](size_t i) {
    const double x = inputs[0].values[i];
    return Bounded{std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))), roundings(1.01)};
  });
}

/// A constant, the square, the sum and the product each round.
Truth compute(const Gelu& /*op*/, const Request& inputs) {
  return each_element(inputs, 1, [&](size_t i) {
    const double x = inputs[0].values[i];
    return gated(inputs, x, -2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x), 4);
  });
}

/// The tail has 7 roundings from its variable, 12 from its polynomial, 5 from exp and the products,
/// and x^2 / 2 from the square. Above zero it counts only by its share of the result. A tail that
/// underflows is multiplied by an x of less than 16.
Truth compute(const GeluErf& /*op*/, const Request& inputs) {
  return each_element(inputs, 16, [&](size_t i) {
    const double x = inputs[0].values[i];
    const double below = std::erfc(-x / std::numbers::sqrt2) / 2;
    const double tail = std::erfc(std::abs(x) / std::numbers::sqrt2) / 2;
    const double of_tail = tail == 0 ? 0 : roundings(24 + x * x / 2) * tail / below;
    return Bounded{x * below, of_tail + roundings(2)};
  });
}

/// Near zero two polynomials round 4 times each. Further out 4 roundings fall on a term that is up
/// to 2.32 times the result. The argument and the last steps add 3.
Truth compute(const Softcap& op, const Request& inputs) {
  return each_element(inputs, 1, [&](size_t i) {
    return Bounded{op.cap * std::tanh(inputs[0].values[i] / op.cap), roundings(13)};
  });
}

Truth compute(const ClampedSwiglu& op, const Request& inputs) {
  const double limit = op.limit;
  return each_element(inputs, limit + 2, [&](size_t i) {
    const double gate = std::min(inputs[0].values[i], limit);
    const Bounded swish = gated(inputs, gate, -gate * op.alpha, 1);
    return Bounded{swish.value * (std::clamp(inputs[1].values[i], -limit, limit) + 1),
                   swish.relative + roundings(3)};
  });
}

}  // namespace lockstep::oracle
