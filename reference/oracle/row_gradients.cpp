// silu_back, rms_norm_back and softmax_back.
#include <cmath>

#include "reference/oracle/ops.h"

namespace lockstep::oracle {
namespace {

/// A row reduction of products, and the most that it can be off by.
struct Dot {
  Dot(const double* a, const double* b, int64_t width) {
    double magnitude = 0;
    for (int64_t i = 0; i < width; ++i) {
      value += a[i] * b[i];
      magnitude += std::abs(a[i] * b[i]);
    }
    error = roundings(reduction_depth(width)) * magnitude + static_cast<double>(width) * kUnderflow;
  }

  double value = 0;
  double error;
};

}  // namespace

/// The logistic function and its complement each take exp's roundings, half of them again through
/// the sum, and three more. Only the inner sum, 1 + x (1 - s), can cancel.
Truth compute(const SiluBack& /*op*/, const Request& inputs) {
  constexpr double kLogistic = 1.5 * kExpRoundings + 3;
  Truth truth = blank(inputs[0].shape());
  for (size_t i = 0; i < truth.bounds.size(); ++i) {
    const double gradient = inputs[0].values[i];
    const double x = inputs[1].values[i];
    const double s = 1 / (1 + std::exp(-x));
    const double bend = x / (1 + std::exp(x));
    const double y = truth.result.values[i] = gradient * (s * (1 + bend));
    const double inner = roundings(kLogistic) * std::abs(gradient * s * bend);
    const double underflows = 1 + std::abs(gradient) * (3 + 2 * std::abs(x));
    truth.bounds[i] =
        inner + roundings(kLogistic + 3) * (std::abs(y) + inner) + underflows * kUnderflow;
  }
  return truth;
}

/// y = f (gradient - k x), with the norm's factor f and k = f^2 dot / n. The error of f counts
/// twice in k, beside that of the dot and three roundings, and once more in y, beside two.
Truth compute(const RmsNormBack& op, const Request& inputs) {
  const int64_t width = inputs[0].width();
  const auto count = static_cast<double>(width);
  Truth truth = blank(inputs[0].shape());
  for (int64_t r = 0; r < inputs[0].rows(); ++r) {
    const double* gradient = inputs[0].row(r);
    const double* x = inputs[1].row(r);
    const double spread = Dot(x, x, width).value / count + op.epsilon;
    const double f = 1 / std::sqrt(spread);
    const double f_roundings = (reduction_depth(width) + 2) / 2 + 2 + kUnderflow / spread / kUnit;
    const Dot dot(gradient, x, width);
    const double k = dot.value * f * f / count;
    const double inherited = dot.error * f * f / count;
    const double k_error = inherited + roundings(2 * f_roundings + 3) * (std::abs(k) + inherited) +
                           (f + 2) * kUnderflow;
    for (int64_t i = 0; i < width; ++i) {
      const double y = truth.result.values[r * width + i] = f * (gradient[i] - k * x[i]);
      const double moved = f * (k_error * std::abs(x[i]) + kUnderflow);
      truth.bounds[r * width + i] =
          moved + roundings(f_roundings + 2) * (std::abs(y) + moved) + kUnderflow;
    }
  }
  return truth;
}

/// The dot's error reaches every value; the difference and two products round.
Truth compute(const SoftmaxBack& op, const Request& inputs) {
  const int64_t width = inputs[0].width();
  Truth truth = blank(inputs[0].shape());
  for (int64_t r = 0; r < inputs[0].rows(); ++r) {
    const double* gradient = inputs[0].row(r);
    const double* p = inputs[1].row(r);
    const Dot dot(gradient, p, width);
    for (int64_t i = 0; i < width; ++i) {
      const double y = truth.result.values[r * width + i] =
          op.scale * p[i] * (gradient[i] - dot.value);
      const double moved = op.scale * std::abs(p[i]) * dot.error;
      truth.bounds[r * width + i] =
          moved + roundings(3) * (std::abs(y) + moved) + (1 + op.scale) * kUnderflow;
    }
  }
  return truth;
}

}  // namespace lockstep::oracle
