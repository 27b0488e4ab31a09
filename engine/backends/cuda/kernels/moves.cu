// get_rows, mean_rows, concat, cache_write and cache_read.
#include "engine/backends/cuda/kernels/matrix.cuh"

namespace lockstep::cuda {
namespace {

template <typename Stored>
void get_rows_of(const KernelCall& call, Tag<Stored> /*type*/) {
  const View table(call.inputs[0]);
  const View indices(call.inputs[1]);
  const View output(call.output);
  for_each_element(call, call.tokens, output.width, [=] __device__(int64_t token, Columns columns) {
    const int64_t row = indices.at<const int32_t>(token);
    columns.map([&](int64_t i) { return matrix_value<Stored>(table, row, i); },
                [&](int64_t i, float value) { output.at<float>(token, i) = value; });
  });
}

void get_rows(const KernelCall& call) {
  with_matrix_type(call.inputs[0].dtype, [&](auto type) { get_rows_of(call, type); });
}

void mean_rows(const KernelCall& call) {
  const View x(call.inputs[0]);
  const View firsts(call.inputs[1]);
  const View lasts(call.inputs[2]);
  const View output(call.output);
  for_each_element(call, call.tokens, output.width, [=] __device__(int64_t index, Columns columns) {
    const int64_t first = firsts.at<const int32_t>(index);
    const int64_t last = lasts.at<const int32_t>(index);
    columns.for_each([&](int /*n*/, int64_t i) {
      float sum = x.at<const float>(first, i);
      for (int64_t row = first + 1; row <= last; ++row) {
        sum += x.at<const float>(row, i);
      }
      output.at<float>(index, i) = sum / static_cast<float>(last - first + 1);
    });
  });
}

void concat(const KernelCall& call) {
  const View first(call.inputs[0]);
  const View second(call.inputs[1]);
  const View output(call.output);
  const auto join = [=] __device__(int64_t row, Columns columns) {
    const auto a = first.row<const float>(row);
    const auto b = second.row<const float>(row);
    const auto y = output.row<float>(row);
    columns.map([&](int64_t i) { return i < first.width ? a[i] : b[i - first.width]; },
                [&](int64_t i, float value) { y[i] = value; });
  };
  for_each_element(call, call.output.shape.rows(), output.width, join);
}

/// Neighbouring keys lie together, so a warp takes a few dimensions of many tokens.
template <typename Stored, typename Element>
void write_transposed_cells(const KernelCall& call, const View& x, const View& cells,
                            const View& cache) {
  constexpr int kRun = 8;
  const int64_t runs = ceil_div(x.width, kRun);
  for_each_element(call, x.shape[1] * runs, x.shape[0],
                   [=] __device__(int64_t row, Columns tokens) {
                     const int64_t head = row / runs;
                     const int64_t first = row % runs * kRun;
                     tokens.for_each([&](int /*n*/, int64_t token) {
                       const int64_t cell = cells.at<const int32_t>(token);
                       const Line<const Element> line{
                           x.data + token * x.strides[0] + head * x.strides[1], x.step};
                       const auto run = line.template gather<kRun>(first, x.width);
#pragma unroll
                       for (int i = 0; i < kRun; ++i) {
                         if (first + i < x.width) {
                           cache.at<Stored>(cell / kPageSize, head, cell % kPageSize, first + i) =
                               convert_float<Stored>(run.values[i]);
                         }
                       }
                     });
                   });
}

template <typename Stored, typename Element>
void write_cells(const KernelCall& call) {
  const View x(call.inputs[1]);
  const View cells(call.inputs[2]);
  const View cache(call.output);
  if (call.tokens >= kWarp && cache.strides[2] < cache.step) {
    write_transposed_cells<Stored, Element>(call, x, cells, cache);
    return;
  }
  for_each_element(call, call.inputs[1].shape.rows(), x.width,
                   [=] __device__(int64_t row, Columns columns) {
                     const int64_t token = row / x.shape[1];
                     const int64_t head = row % x.shape[1];
                     const int64_t cell = cells.at<const int32_t>(token);
                     columns.map([&](int64_t i) { return x.at<const Element>(token, head, i); },
                                 [&](int64_t i, Element value) {
                                   cache.at<Stored>(cell / kPageSize, head, cell % kPageSize, i) =
                                       convert_float<Stored>(value);
                                 });
                   });
}

template <typename Stored, typename Element>
void read_cells(const KernelCall& call) {
  const View cache(call.inputs[0]);
  const View cells(call.inputs[1]);
  const View y(call.output);
  for_each_element(
      call, call.output.shape.rows(), y.width, [=] __device__(int64_t row, Columns columns) {
        const int64_t token = row / y.shape[1];
        const int64_t head = row % y.shape[1];
        const int64_t cell = cells.at<const int32_t>(token);
        columns.map(
            [&](int64_t i) {
              return cache.at<const Stored>(cell / kPageSize, head, cell % kPageSize, i);
            },
            [&](int64_t i, Stored value) {
              y.at<Element>(token, head, i) = convert_float<Element>(value);
            });
      });
}

void cache_read(const KernelCall& call) {
  if (call.inputs[0].dtype == DType::kF32) {
    read_cells<float, float>(call);
  } else if (call.output.dtype == DType::kF32) {
    read_cells<Half, float>(call);
  } else {
    read_cells<Half, Half>(call);
  }
}

void cache_write(const KernelCall& call) {
  if (call.output.dtype == DType::kF32) {
    write_cells<float, float>(call);
  } else if (call.inputs[1].dtype == DType::kF32) {
    write_cells<Half, float>(call);
  } else {
    write_cells<Half, Half>(call);
  }
}

}  // namespace

void add_move_kernels(Kernels& kernels) {
  kernels.push_back({.op = GetRows::kName, .run = get_rows});
  kernels.push_back({.op = MeanRows::kName, .run = mean_rows});
  kernels.push_back({.op = Concat::kName, .run = concat});
  kernels.push_back({.op = CacheWrite::kName, .run = cache_write});
  kernels.push_back({.op = CacheRead::kName, .run = cache_read});
}

}  // namespace lockstep::cuda
