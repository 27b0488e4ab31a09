#include <array>

#include "engine/backends/cpu/kernels/table.h"

namespace lockstep::cpu {
namespace {

/// Calls `write(x, cell)` with the rows of each token and KV head.
template <typename Element, typename Write>
void for_each_cell(const KernelCall& call, const Write& write) {
  const TensorView& x = call.inputs[1];
  const TensorView& cache = call.output;
  for_each_row(call, x.shape, [&](int64_t row) {
    const int64_t cell = call.inputs[2].at<const int32_t>(row / x.shape[1]);
    auto* start = &cache.at<std::byte>(cell / kPageSize, row % x.shape[1], cell % kPageSize);
    write(x.row<const float>(row), Row<Element>{start, cache.strides[3], cache.shape[3]});
  });
}

template <typename Element>
void write_scalar(const KernelCall& call) {
  for_each_cell<Element>(call, [](Row<const float> x, Row<Element> cell) {
    for (int64_t i = 0; i < x.size; ++i) {
      cell[i] = narrow<Element>(x[i]);
    }
  });
}

void cache_write_scalar(const KernelCall& call) {
  (call.output.dtype == DType::kF16 ? write_scalar<Half> : write_scalar<float>)(call);
}

void cache_write_vector(const Routines& routines, const KernelCall& call) {
  for_each_cell<Half>(call, [&](Row<const float> x, Row<Half> cell) {
    std::array<Half, kChunk> halves;
    for (int64_t first = 0; first < x.size; first += kChunk) {
      const int64_t count = smaller(kChunk, x.size - first);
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

void add_cache_write_kernels(KernelTable& table) {
  table.add_vectors({.op = CacheWrite::kName, .accepts = narrows_dense_rows}, cache_write_vector);
  table.add_scalar({.op = CacheWrite::kName, .run = cache_write_scalar});
}

}  // namespace lockstep::cpu
