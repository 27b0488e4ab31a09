// cache_write and cache_read.
#include <array>

#include "engine/backends/cpu/kernels/table.h"

namespace lockstep::cpu {
namespace {

/// Calls `visit(x, cell)` with the rows of each token and KV head.
template <typename Stored, typename Element, typename Visit>
void for_each_cell(const KernelCall& call, const TensorView& x, const TensorView& cache,
                   const Visit& visit) {
  const TensorView& cells = call.inputs[call.input_count - 1];
  for_each_row(call, x.shape, [&](int64_t row) {
    const int64_t cell = cells.at<const int32_t>(row / x.shape[1]);
    auto* start = &cache.at<std::byte>(cell / kPageSize, row % x.shape[1], cell % kPageSize);
    visit(x.row<Element>(row), Row<Stored>{start, cache.strides[3], cache.shape[3]});
  });
}

template <typename Stored, typename Element>
void read_scalar(const KernelCall& call) {
  const auto read = [](Row<Element> y, Row<Stored> cell) {
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = convert_float<Element>(cell[i]);
    }
  };
  for_each_cell<Stored, Element>(call, call.output, call.inputs[0], read);
}

void cache_read_scalar(const KernelCall& call) {
  if (call.inputs[0].dtype == DType::kF32) {
    read_scalar<float, float>(call);
  } else if (call.output.dtype == DType::kF32) {
    read_scalar<Half, float>(call);
  } else {
    read_scalar<Half, Half>(call);
  }
}

template <typename Stored, typename Element>
void write_scalar(const KernelCall& call) {
  const auto write = [](Row<Element> x, Row<Stored> cell) {
    for (int64_t i = 0; i < x.size; ++i) {
      cell[i] = convert_float<Stored>(x[i]);
    }
  };
  for_each_cell<Stored, Element>(call, call.inputs[1], call.output, write);
}

void cache_write_scalar(const KernelCall& call) {
  if (call.output.dtype == DType::kF32) {
    write_scalar<float, float>(call);
  } else if (call.inputs[1].dtype == DType::kF32) {
    write_scalar<Half, float>(call);
  } else {
    write_scalar<Half, Half>(call);
  }
}

void cache_write_vector(const Routines& routines, const KernelCall& call) {
  for_each_cell<Half, float>(call, call.inputs[1], call.output, [&](Row<float> x, Row<Half> cell) {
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

bool downcasts_dense_rows(const KernelCall& call) {
  return call.output.dtype == DType::kF16 && call.inputs[1].dtype == DType::kF32 &&
         call.inputs[1].has_dense_rows();
}

}  // namespace

void add_cache_kernels(KernelTable& table) {
  table.add_vectors({.op = CacheWrite::kName, .accepts = downcasts_dense_rows}, cache_write_vector);
  table.add_scalar({.op = CacheWrite::kName, .run = cache_write_scalar});
  table.add_scalar({.op = CacheRead::kName, .run = cache_read_scalar});
}

}  // namespace lockstep::cpu
