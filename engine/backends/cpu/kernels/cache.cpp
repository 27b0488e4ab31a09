// cache_write and cache_read.
#include <array>

#include "engine/backends/cpu/kernels/table.h"

namespace lockstep::cpu {
namespace {

/// Calls `visit(x, cell)` with the rows of each token and KV head.
template <typename Element, typename Visit>
void for_each_cell(const KernelCall& call, const TensorView& x, const TensorView& cache,
                   const Visit& visit) {
  const TensorView& cells = call.inputs[call.input_count - 1];
  for_each_row(call, x.shape, [&](int64_t row) {
    const int64_t cell = cells.at<const int32_t>(row / x.shape[1]);
    auto* start = &cache.at<std::byte>(cell / kPageSize, row % x.shape[1], cell % kPageSize);
    visit(x.row<float>(row), Row<Element>{start, cache.strides[3], cache.shape[3]});
  });
}

template <typename Element>
void read_scalar(const KernelCall& call) {
  for_each_cell<Element>(call, call.output, call.inputs[0], [](Row<float> y, Row<Element> cell) {
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = widen(cell[i]);
    }
  });
}

void cache_read_scalar(const KernelCall& call) {
  (call.inputs[0].dtype == DType::kF16 ? read_scalar<Half> : read_scalar<float>)(call);
}

template <typename Element>
void write_scalar(const KernelCall& call) {
  for_each_cell<Element>(call, call.inputs[1], call.output, [](Row<float> x, Row<Element> cell) {
    for (int64_t i = 0; i < x.size; ++i) {
      cell[i] = narrow<Element>(x[i]);
    }
  });
}

void cache_write_scalar(const KernelCall& call) {
  (call.output.dtype == DType::kF16 ? write_scalar<Half> : write_scalar<float>)(call);
}

void cache_write_vector(const Routines& routines, const KernelCall& call) {
  for_each_cell<Half>(call, call.inputs[1], call.output, [&](Row<float> x, Row<Half> cell) {
    std::array<Half, kChunk> halves;
    for (int64_t first = 0; first < x.size; first += kChunk) {
      const int64_t count = min64(kChunk, x.size - first);
      routines.to_halves(&x[first], halves.data(), count);
      for (int64_t i = 0; i < count; ++i) {
        cell[first + i] = halves[i];
      }
    }
  });
}

bool narrows_dense_rows(const KernelCall& call) {
  return call.output.dtype == DType::kF16 && call.inputs[1].has_dense_rows();
}

}  // namespace

void add_cache_kernels(KernelTable& table) {
  table.add_vectors({.op = CacheWrite::kName, .accepts = narrows_dense_rows}, cache_write_vector);
  table.add_scalar({.op = CacheWrite::kName, .run = cache_write_scalar});
  table.add_scalar({.op = CacheRead::kName, .run = cache_read_scalar});
}

}  // namespace lockstep::cpu
