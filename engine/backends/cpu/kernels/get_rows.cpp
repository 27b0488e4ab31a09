// get_rows, mean_rows and concat, which gather rows.
#include <array>

#include "engine/backends/cpu/kernels/table.h"
#include "engine/backends/cpu/packing.h"

namespace lockstep::cpu {
namespace {

void get_rows_scalar(const KernelCall& call) {
  for_each_row(call, call.output.shape, [&](int64_t token) {
    const int64_t row = call.inputs[1].at<const int32_t>(token);
    const auto y = call.output.row<float>(token);
    std::array<float, kChunk> values;
    for (int64_t first = 0; first < y.size; first += kChunk) {
      const int64_t count = min64(kChunk, y.size - first);
      decode_columns(call.inputs[0], row, first, count, values.data());
      for (int64_t i = 0; i < count; ++i) {
        y[first + i] = values[i];
      }
    }
  });
}

void mean_rows_scalar(const KernelCall& call) {
  for_each_row(call, call.output.shape, [&](int64_t output) {
    const int64_t first = call.inputs[1].at<const int32_t>(output);
    const int64_t last = call.inputs[2].at<const int32_t>(output);
    const auto y = call.output.row<float>(output);
    for (int64_t row = first; row <= last; ++row) {
      const auto x = call.inputs[0].row<const float>(row);
      for (int64_t i = 0; i < y.size; ++i) {
        y[i] = row == first ? x[i] : y[i] + x[i];
      }
    }
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] /= static_cast<float>(last - first + 1);
    }
  });
}

void concat_scalar(const KernelCall& call) {
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const auto y = call.output.row<float>(row);
    int64_t done = 0;
    for (const TensorView& part : std::span(call.inputs).first(2)) {
      const auto x = part.row<const float>(row);
      for (int64_t i = 0; i < x.size; ++i) {
        y[done + i] = x[i];
      }
      done += x.size;
    }
  });
}

}  // namespace

void add_get_rows_kernels(KernelTable& table) {
  table.add_scalar({.op = GetRows::kName, .run = get_rows_scalar});
  table.add_scalar({.op = MeanRows::kName, .run = mean_rows_scalar});
  table.add_scalar({.op = Concat::kName, .run = concat_scalar});
}

}  // namespace lockstep::cpu
