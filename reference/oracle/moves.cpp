// get_rows, concat, cache_read and cache_write, which compute nothing and so have bounds of zero.
// Only a weight with an offset rounds as it is read.
#include <algorithm>
#include <cmath>

#include "reference/oracle/ops.h"

namespace lockstep::oracle {

Truth compute(const GetRows& /*op*/, const Request& inputs) {
  const Array& table = inputs[0];
  const int64_t count = inputs[1].width();
  Truth truth = blank({count, table.width()});
  for (int64_t i = 0; i < count; ++i) {
    std::copy_n(table.row(inputs[1].index(i)), table.width(),
                &truth.result.values[i * table.width()]);
  }
  for (size_t i = 0; !table.offsets.empty() && i < truth.bounds.size(); ++i) {
    truth.bounds[i] = kUnit * std::abs(truth.result.values[i]);
  }
  return truth;
}

Truth compute(const Concat& /*op*/, const Request& inputs) {
  Shape shape = inputs[0].shape();
  shape[shape.rank() - 1] += inputs[1].width();
  Truth truth = blank(shape);
  auto next = truth.result.values.begin();
  for (int64_t row = 0; row < shape.rows(); ++row) {
    for (const Array* part : inputs.inputs) {
      next = std::copy_n(part->row(row), part->width(), next);
    }
  }
  return truth;
}

Truth compute(const CacheRead& /*op*/, const Request& inputs) {
  const Array& cache = inputs[0];
  const int64_t heads = cache.shape()[1];
  Truth truth = blank({inputs[1].width(), heads, cache.width()});
  for (int64_t row = 0; row < truth.result.rows(); ++row) {
    const int64_t cell = inputs[1].index(row / heads);
    std::copy_n(cache.row((cell / kPageSize * heads + row % heads) * kPageSize + cell % kPageSize),
                cache.width(), &truth.result.values[row * cache.width()]);
  }
  return truth;
}

Truth compute(const CacheWrite& /*op*/, const Request& inputs) {
  const Array& x = inputs[1];
  const int64_t heads = x.shape()[1];
  const bool halves = inputs.declared && inputs[0].type.dtype == DType::kF16;
  Truth truth{inputs[0], std::vector<double>(inputs[0].values.size())};
  for (int64_t row = 0; row < x.rows(); ++row) {
    const int64_t cell = inputs[2].index(row / heads);
    const int64_t target = (cell / kPageSize * heads + row % heads) * kPageSize + cell % kPageSize;
    for (int64_t i = 0; i < x.width(); ++i) {
      const double value = x.row(row)[i];
      truth.result.values[target * x.width() + i] = halves ? round_to_format(value, 11, 15) : value;
    }
  }
  return truth;
}

}  // namespace lockstep::oracle
