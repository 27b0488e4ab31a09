// The tokens are sorted by their row, keeping their order, and each sum is then one thread's to
// add. Nothing is atomic.
#include "engine/backends/cuda/kernels/terms.cuh"

namespace lockstep::cuda {
namespace {

/// A row's tokens, as offsets into the sorted array.
struct alignas(8) Span {
  int32_t first;
  int32_t count;
};

struct SortedTokens {
  Span* spans;  ///< By row.
  int32_t* tokens;
};

// A block of threads sorts the tokens of as many rows as it has threads. Each of its warps reads
// one range of all the tokens.
constexpr int kStretches = 8;
constexpr int kOwnRows = kStretches * kWarp;

/// Moves the cursor of each of the block's rows over that row's tokens in this warp's range, and
/// calls `visit(token, cursor)`. Returns how many of this lane's tokens have earlier rows.
template <typename Visit>
__device__ __forceinline__ int32_t scan_range(const View& indices, int64_t first_row,
                                              int32_t (&cursors)[kOwnRows], const Visit& visit) {
  constexpr int64_t kAhead = 8;
  const int64_t length = ceil_div(indices.width, kStretches);
  const int64_t end = min64(indices.width, (threadIdx.y + 1) * length);
  int32_t earlier = 0;
  for (int64_t first = threadIdx.y * length; first < end; first += kAhead * kWarp) {
    int64_t slots[kAhead];
#pragma unroll
    for (int64_t step = 0; step < kAhead; ++step) {
      const int64_t token = first + step * kWarp + threadIdx.x;
      slots[step] = token < end ? indices.at<const int32_t>(token) - first_row : kOwnRows;
    }
#pragma unroll
    for (int64_t step = 0; step < kAhead; ++step) {
      const int64_t slot = slots[step];
      const bool ours = slot >= 0 && slot < kOwnRows;
      const unsigned lanes = __ballot_sync(kAllLanes, ours);
      earlier += slot < 0 ? 1 : 0;
      if (ours) {
        const unsigned alike = __match_any_sync(lanes, static_cast<int>(slot));
        const int32_t cursor = cursors[slot];
        visit(first + step * kWarp + threadIdx.x, cursor + lanes_before(alike));
        __syncwarp(lanes);
        if (lanes_before(alike) == 0) {
          cursors[slot] = cursor + __popc(alike);
        }
      }
      __syncwarp();
    }
  }
  return earlier;
}

/// The sum of `own` over the threads before this one, and of `common` over all.
__device__ __forceinline__ int32_t exclusive_scan(int32_t own, int32_t common) {
  __shared__ int2 totals[kStretches];
  int32_t through = own;
  for (unsigned distance = 1; distance < kWarp; distance *= 2) {
    const int32_t below = __shfl_up_sync(kAllLanes, through, distance);
    through += threadIdx.x >= distance ? below : 0;
  }
  common = static_cast<int32_t>(__reduce_add_sync(kAllLanes, common));
  if (threadIdx.x == kWarp - 1) {
    totals[threadIdx.y] = {through, common};
  }
  __syncthreads();
  int32_t before = through - own;
  for (unsigned warp = 0; warp < kStretches; ++warp) {
    before += totals[warp].y + (warp < threadIdx.y ? totals[warp].x : 0);
  }
  return before;
}

/// A counting sort: the first scan counts, and the second scatters.
__global__ void sort_kernel(int64_t tasks, View indices, int64_t rows, SortedTokens sorted) {
  __shared__ int32_t cursors[kStretches][kOwnRows];
  const unsigned slot = threadIdx.y * kWarp + threadIdx.x;
  for_each_task(tasks, [&](int64_t task) {
    const int64_t first_row = task * kOwnRows;
    for (auto& range : cursors) {
      range[slot] = 0;
    }
    __syncthreads();
    const int32_t earlier =
        scan_range(indices, first_row, cursors[threadIdx.y], [](int64_t, int32_t) {});
    __syncthreads();

    int32_t count = 0;
    for (const auto& range : cursors) {
      count += range[slot];
    }
    int32_t offset = exclusive_scan(count, earlier);
    if (first_row + slot < rows) {
      sorted.spans[first_row + slot] = {offset, count};
    }
    for (auto& range : cursors) {
      const int32_t in_range = range[slot];
      range[slot] = offset;
      offset += in_range;
    }
    __syncthreads();
    scan_range(indices, first_row, cursors[threadIdx.y], [&](int64_t token, int32_t cursor) {
      sorted.tokens[cursor] = static_cast<int32_t>(token);
    });
    __syncthreads();
  });
}

/// From this many tokens on, a row's sums need many loads in flight, whose registers would slow the
/// other rows.
constexpr int kLongList = 32;
constexpr int kLongListWarps = 8;

struct RowSums {
  __device__ Line<const float> term(int32_t token) const {
    return {gradient.data + token * gradient.strides[0], gradient.step};
  }

  __device__ __forceinline__ void write_short(int64_t row, Span span, Columns columns) const {
    float sums[kColumnsPerThread] = {};
    const int32_t* token = sorted.tokens + span.first;
    add_terms<1>(sums, columns, span.count, [&] { return term(*token++); });
    columns.for_each([&](int n, int64_t i) { output.at<float>(row, i) = sums[n]; });
  }

  /// For a whole warp to call. A sum is never -0, so adding zero for a term that is not there
  /// changes no bit.
  __device__ __forceinline__ float sum_long(Span span, int64_t column) const {
    const auto token_from = [&](int64_t first) {
      return sorted.tokens[span.first + min64(first + threadIdx.x, span.count - 1)];
    };
    float sum = 0;
    int32_t token = token_from(0);
    for (int64_t first = 0; first < span.count; first += kWarp) {
      float values[kWarp];
#pragma unroll
      for (int i = 0; i < kWarp; ++i) {
        values[i] = term(__shfl_sync(kAllLanes, token, i))[column];
      }
      token = token_from(first + kWarp);
      const auto left = static_cast<int>(span.count - first);
#pragma unroll
      for (int i = 0; i < kWarp; ++i) {
        sum += i < left ? values[i] : 0;
      }
    }
    return sum;
  }

  SortedTokens sorted;
  View gradient;
  View output;
};

/// A thread has one column. Every long list covers a multiple of kLongList, and the task at the
/// first such multiple sums it.
__global__ void __launch_bounds__(kLongListWarps* kWarp, 4)
    long_lists_kernel(int64_t tasks, View indices, RowSums sums) {
  const int64_t segments = ceil_div(sums.output.width, int64_t{kLongListWarps} * kWarp);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t offset = task / segments * kLongList;
    const int64_t column = (task % segments * kLongListWarps + threadIdx.y) * kWarp + threadIdx.x;
    const int64_t row = indices.at<const int32_t>(sums.sorted.tokens[offset]);
    const Span span = sums.sorted.spans[row];
    if (span.count >= kLongList && offset - span.first < kLongList) {
      const float sum = sums.sum_long(span, min64(column, sums.output.width - 1));
      if (column < sums.output.width) {
        sums.output.at<float>(row, column) = sum;
      }
    }
  });
}

void get_rows_back(const KernelCall& call) {
  const int64_t rows = call.output.shape[0];
  const View indices(call.inputs[1]);
  auto* spans = reinterpret_cast<Span*>(call.scratch);
  const RowSums sums{
      {spans, reinterpret_cast<int32_t*>(spans + rows)}, View(call.inputs[0]), View(call.output)};
  launch(call, sort_kernel, {ceil_div(rows, kOwnRows), dim3(kWarp, kStretches)}, indices, rows,
         sums.sorted);

  for_each_element(call, rows, sums.output.width, [=] __device__(int64_t row, Columns columns) {
    if (const Span span = sums.sorted.spans[row]; span.count < kLongList) {
      sums.write_short(row, span, columns);
    }
  });
  const int64_t tasks = ceil_div(indices.width, kLongList) *
                        ceil_div(sums.output.width, int64_t{kLongListWarps} * kWarp);
  launch(call, long_lists_kernel, {tasks, dim3(kWarp, kLongListWarps)}, indices, sums);
}

int64_t scratch_bytes(const KernelCall& call) {
  return call.output.shape[0] * int64_t{sizeof(Span)} +
         bytes_of(DType::kI32, call.inputs[0].shape[0]);
}

}  // namespace

void add_get_rows_back_kernel(Kernels& kernels) {
  kernels.push_back({.op = GetRowsBack::kName, .run = get_rows_back, .scratch = scratch_bytes});
}

}  // namespace lockstep::cuda
