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

}  // namespace

void add_get_rows_kernels(KernelTable& table) {
  table.add_scalar({.op = GetRows::kName, .run = get_rows_scalar});
}

}  // namespace lockstep::cpu
