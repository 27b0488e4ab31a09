// rope, rope_back and rope_table.
#include <algorithm>
#include <cmath>

#include "reference/oracle/ops.h"

namespace lockstep::oracle {
namespace {

/// Each output is a sum of two products.
Truth turn(RopeStyle style, double direction, const Request& inputs) {
  const Array& x = inputs[0];
  const int64_t pairs = inputs[1].width();
  const bool adjacent = style == RopeStyle::kAdjacent;
  Truth truth = blank(x.shape());
  truth.result.values = x.values;
  const auto set = [&](int64_t at, double first_term, double second_term) {
    truth.result.values[at] = first_term + second_term;
    truth.bounds[at] =
        roundings(2) * (std::abs(first_term) + std::abs(second_term)) + 2 * kUnderflow;
  };
  for (int64_t row = 0; row < x.rows(); ++row) {
    const double* cos = inputs[1].row(2 * (row / x.shape()[1]));
    const double* sin = cos + pairs;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const int64_t real = row * x.width() + (adjacent ? 2 * pair : pair);
      const int64_t imaginary = real + (adjacent ? 1 : pairs);
      set(real, x.values[real] * cos[pair], -direction * x.values[imaginary] * sin[pair]);
      set(imaginary, direction * x.values[real] * sin[pair], x.values[imaginary] * cos[pair]);
    }
  }
  return truth;
}

}  // namespace

/// The engine works in float64 and rounds once. Its frequency is e^x, which turns the few float64
/// roundings of x into a relative error of the angle that grows with |x|.
Truth compute(const RopeTable& op, const Request& inputs) {
  const std::vector<double>& positions = inputs[0].values;
  Truth truth = blank({std::ssize(positions), 2, op.pairs});
  for (int64_t pair = 0; pair < op.pairs; ++pair) {
    const long double plain =
        std::pow(static_cast<long double>(op.base), -static_cast<long double>(pair) / op.pairs);
    const long double slowed =
        std::clamp((static_cast<long double>(pair) - op.ramp_start) /
                       (static_cast<long double>(op.ramp_end) - op.ramp_start),
                   0.0L, 1.0L);
    const bool divided = inputs.inputs.size() > 1;
    const long double frequency =
        std::lerp(plain, plain / op.stretch, slowed) / (divided ? inputs[1].values[pair] : 1);
    // Scaling rounds a few times more, and the share that is not slowed may have cancelled.
    const long double scaling_roundings = divided || op.stretch != 1 ? 4 + 2 * op.stretch : 0;
    for (int64_t token = 0; token < std::ssize(positions); ++token) {
      const long double angle = positions[token] * frequency;
      const auto angle_error = static_cast<double>(
          0x1p-52 * (1 + std::abs(angle) * (2 - 2 * std::log(plain) + scaling_roundings)));
      for (int64_t part = 0; part < 2; ++part) {
        const int64_t at = (2 * token + part) * op.pairs + pair;
        truth.result.values[at] =
            static_cast<double>(op.magnitude * (part == 0 ? std::cos(angle) : std::sin(angle)));
        truth.bounds[at] = kUnit * std::abs(truth.result.values[at]) + op.magnitude * angle_error;
      }
    }
  }
  return truth;
}

Truth compute(const Rope& op, const Request& inputs) {
  return turn(op.style, 1, inputs);
}

Truth compute(const RopeBack& op, const Request& inputs) {
  return turn(op.style, -1, inputs);
}

}  // namespace lockstep::oracle
