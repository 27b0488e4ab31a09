// broadcast_back and get_rows_back. A sum is off by at most the roundings that a term passes
// through, times the terms' magnitudes; additions never underflow.
#include <cmath>

#include "reference/oracle/ops.h"

namespace lockstep::oracle {

Truth compute(const BroadcastBack& op, const Request& inputs) {
  const Shape& from = inputs[0].shape();
  const Shape to = op.infer(inputs[0].type).shape;
  const int64_t terms = from.rows() / to.rows();
  const double along_rows = to.width() == from.width() ? 0 : reduction_depth(from.width());
  const double error = roundings(
      along_rows + static_cast<double>(min64(terms, kChunk) + ceil_div(terms, kChunk) - 2));
  Truth truth = blank(to);
  for (int64_t i = 0; i < from.elements(); ++i) {
    int64_t rest = i;
    int64_t at = 0;
    int64_t step = 1;
    for (int axis = from.rank() - 1; axis >= 0; --axis) {
      at += rest % from[axis] * to[axis] / from[axis] * step;
      rest /= from[axis];
      step *= to[axis];
    }
    truth.result.values[at] += inputs[0].values[i];
    truth.bounds[at] += error * std::abs(inputs[0].values[i]);
  }
  return truth;
}

Truth compute(const GetRowsBack& op, const Request& inputs) {
  const Array& gradient = inputs[0];
  const int64_t width = gradient.width();
  std::vector<double> terms(op.rows);
  for (int64_t token = 0; token < gradient.rows(); ++token) {
    ++terms[inputs[1].index(token)];
  }
  Truth truth = blank({op.rows, width});
  for (int64_t token = 0; token < gradient.rows(); ++token) {
    const int64_t row = inputs[1].index(token);
    for (int64_t i = 0; i < width; ++i) {
      truth.result.values[row * width + i] += gradient.row(token)[i];
      truth.bounds[row * width + i] += roundings(terms[row] - 1) * std::abs(gradient.row(token)[i]);
    }
  }
  return truth;
}

/// A term passes through an addition for each other row, and the division.
Truth compute(const MeanRows& /*op*/, const Request& inputs) {
  const Array& x = inputs[0];
  Truth truth = blank({inputs[1].width(), x.width()});
  for (int64_t output = 0; output < truth.result.rows(); ++output) {
    const auto count = static_cast<double>(inputs[2].index(output) - inputs[1].index(output) + 1);
    for (int64_t row = inputs[1].index(output); row <= inputs[2].index(output); ++row) {
      for (int64_t i = 0; i < x.width(); ++i) {
        const double term = x.row(row)[i] / count;
        truth.result.values[output * x.width() + i] += term;
        truth.bounds[output * x.width() + i] +=
            roundings(count) * std::abs(term) + kUnderflow / count;
      }
    }
  }
  return truth;
}

}  // namespace lockstep::oracle
