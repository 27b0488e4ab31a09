// rms_norm and layer_norm.
#include <cmath>

#include "reference/oracle/ops.h"

namespace lockstep::oracle {
namespace {

/// An error d in the mean moves every value by d, and the variance by d^2. Under the root, the
/// roundings of the differences, the sum, the division and epsilon count half; the root, the
/// reciprocal, the difference and the product count in full.
Truth normalise(const Array& x, double epsilon, bool centred) {
  Truth truth = blank(x.shape());
  const int64_t width = x.width();
  const auto count = static_cast<double>(width);
  const double depth = reduction_depth(width);
  for (int64_t r = 0; r < x.rows(); ++r) {
    const double* row = x.row(r);
    double mean = 0;
    double magnitude = 0;
    for (int64_t i = 0; centred && i < width; ++i) {
      mean += row[i] / count;
      magnitude += std::abs(row[i]) / count;
    }
    double spread = epsilon;
    for (int64_t i = 0; i < width; ++i) {
      spread += (row[i] - mean) * (row[i] - mean) / count;
    }
    const double mean_error = centred ? roundings(depth + 1) * magnitude + kUnderflow : 0;
    const double relative =
        roundings((depth + 4) / 2 + 4) + (mean_error * mean_error + kUnderflow) / spread;
    for (int64_t i = 0; i < width; ++i) {
      const double y = (row[i] - mean) / std::sqrt(spread);
      truth.result.values[r * width + i] = y;
      truth.bounds[r * width + i] =
          relative * std::abs(y) + (1 + relative) * mean_error / std::sqrt(spread) + kUnderflow;
    }
  }
  return truth;
}

}  // namespace

Truth compute(const RmsNorm& op, const Request& inputs) {
  return normalise(inputs[0], op.epsilon, false);
}

Truth compute(const LayerNorm& op, const Request& inputs) {
  return normalise(inputs[0], op.epsilon, true);
}

}  // namespace lockstep::oracle
