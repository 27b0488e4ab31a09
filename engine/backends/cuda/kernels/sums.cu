// broadcast_back and get_rows_back. Each sum, or chunk of one, belongs to a single thread, which
// adds its terms in order; nothing is atomic.
#include <utility>

#include "engine/backends/cuda/kernels/reduce.cuh"
#include "engine/backends/grouping.h"

namespace lockstep::cuda {
namespace {

/// Adds the next `count` terms, with the loads of several in flight. A sum is never -0, so adding
/// zero for a term that is not there changes no bit. `next()` gives each term's row.
template <int Ahead, typename Next>
__device__ __forceinline__ void add_terms(float (&sums)[kColumnsPerThread], Columns columns,
                                          int64_t count, const Next& next) {
  for (; count > 0; count -= Ahead) {
    float values[Ahead][kColumnsPerThread] = {};
#pragma unroll
    for (int term = 0; term < Ahead; ++term) {
      if (term < count) {
        const Line<const float> row = next();
        columns.for_each([&](int n, int64_t i) { values[term][n] = row[i]; });
      }
    }
#pragma unroll
    for (int index = 0; index < Ahead * kColumnsPerThread; ++index) {
      sums[index % kColumnsPerThread] +=
          values[index / kColumnsPerThread][index % kColumnsPerThread];
    }
  }
}

/// Sums each stretch of `span` terms. `sums` has the rows of `shape` once for each stretch.
void sum_terms(const KernelCall& call, const TensorView& terms, const Shape& shape, int64_t span,
               const TensorView& sums) {
  constexpr int kAhead = 8;
  const Grouping grouping(terms, shape);
  const View source(terms);
  const View output(sums);
  const int64_t rows = shape.rows();
  for_each_element(
      call, sums.shape.rows(), output.width, [=] __device__(int64_t row, Columns columns) {
        const int64_t first = row / rows * span;
        Grouping::Cursor at = grouping.find(row % rows, first);
        float totals[kColumnsPerThread] = {};
        add_terms<kAhead>(totals, columns, smaller(span, grouping.terms() - first), [&] {
          const Line<const float> term{source.data + at.offset, source.step};
          grouping.advance(at);
          return term;
        });
        const auto y = output.row<float>(row);
        columns.for_each([&](int n, int64_t i) { y[i] = totals[n]; });
      });
}

__global__ void row_sums_kernel(int64_t rows, View input, float* sums) {
  for_each_task(rows, [&](int64_t row) {
    const auto x = input.row<const float>(row);
    const float sum = reduce_row(
        input.width, [&](int64_t i) { return x[i]; },
        [](float lane, float value) { return lane + value; });
    if (threadIdx.x == 0 && threadIdx.y == 0) {
      sums[row] = sum;
    }
  });
}

/// What a broadcast_back keeps in its scratch: the sums along rows, and then those of chunks.
struct Stages {
  explicit Stages(const KernelCall& call)
      : along_rows(call.output.shape.width() != call.inputs[0].shape.width()),
        terms(along_rows ? row_sums_of(call.inputs[0], call.scratch) : call.inputs[0]),
        offset(along_rows ? terms.type().bytes() : 0),
        chunks{DType::kF32,
               {ceil_div(terms.shape.rows() / call.output.shape.rows(), kChunk),
                call.output.shape.rows(), call.output.shape.width()}} {}

  bool along_rows;
  TensorView terms;
  int64_t offset;
  TensorType chunks;
};

void broadcast_back(const KernelCall& call) {
  const Stages stages(call);
  const Shape& shape = call.inputs[0].shape;
  if (stages.along_rows) {
    launch(call, row_sums_kernel, {shape.rows(), row_threads(shape.width())}, View(call.inputs[0]),
           reinterpret_cast<float*>(call.scratch));
  }
  Shape whole = stages.chunks.shape;
  const int64_t count = std::exchange(whole[0], 1);
  const TensorView chunks =
      count > 1 ? TensorView::contiguous(stages.chunks, call.scratch + stages.offset) : call.output;
  sum_terms(call, stages.terms, call.output.shape, kChunk, chunks);
  if (count > 1) {
    sum_terms(call, chunks, whole, count, call.output);
  }
}

int64_t broadcast_back_scratch(const KernelCall& call) {
  const Stages stages(call);
  return stages.offset + (stages.chunks.shape[0] > 1 ? stages.chunks.bytes() : 0);
}

/// For each row of a table, its tokens in order. -1 ends a list.
struct TokenLists {
  int32_t* firsts;  ///< By row.
  int32_t* nexts;   ///< By token.
};

constexpr int kLinkedRows = 512;

/// Puts 32 consecutive tokens in front of their lists. `slot` is this lane's token's row in
/// `heads`.
__device__ __forceinline__ void prepend(int32_t token, int64_t slot, int32_t* heads,
                                        int32_t* nexts) {
  const bool ours = slot >= 0 && slot < kLinkedRows;
  const unsigned lanes = __ballot_sync(kAllLanes, ours);
  if (ours) {
    const unsigned alike = __match_any_sync(lanes, static_cast<int>(slot));
    const unsigned later = alike >> threadIdx.x >> 1U;
    nexts[token] = later != 0 ? token + __ffs(static_cast<int>(later)) : heads[slot];
    __syncwarp(lanes);
    if (lanes_before(alike) == 0) {
      heads[slot] = token;
    }
  }
  __syncwarp();
}

/// A warp owns some rows, and goes through all the tokens from the last.
__global__ void link_kernel(int64_t tasks, View indices, int64_t rows, TokenLists lists) {
  constexpr int64_t kAhead = 8;
  __shared__ int32_t heads[kLinkedRows];
  for_each_task(tasks, [&](int64_t task) {
    const int64_t first_row = task * kLinkedRows;
    for (int64_t slot = threadIdx.x; slot < kLinkedRows; slot += kWarp) {
      heads[slot] = -1;
    }
    __syncwarp();
    for (int64_t end = round_up(indices.width, kAhead * kWarp); end > 0; end -= kAhead * kWarp) {
      const auto token_at = [&](int64_t step) { return end - (step + 1) * kWarp + threadIdx.x; };
      int32_t named[kAhead];
#pragma unroll
      for (int64_t step = 0; step < kAhead; ++step) {
        named[step] =
            token_at(step) < indices.width ? indices.at<const int32_t>(token_at(step)) : -1;
      }
#pragma unroll
      for (int64_t step = 0; step < kAhead; ++step) {
        prepend(static_cast<int32_t>(token_at(step)), named[step] - first_row, heads, lists.nexts);
      }
    }
    for (int64_t slot = threadIdx.x; slot < smaller(kLinkedRows, rows - first_row); slot += kWarp) {
      lists.firsts[first_row + slot] = heads[slot];
    }
  });
}

void get_rows_back(const KernelCall& call) {
  const int64_t rows = call.output.shape[0];
  auto* links = reinterpret_cast<int32_t*>(call.scratch);
  const TokenLists lists{links, links + rows};
  launch(call, link_kernel, {ceil_div(rows, kLinkedRows), kWarp}, View(call.inputs[1]), rows,
         lists);

  constexpr int kAhead = 4;
  const View gradient(call.inputs[0]);
  const View output(call.output);
  for_each_element(call, rows, output.width, [=] __device__(int64_t row, Columns columns) {
    float sums[kColumnsPerThread] = {};
    // A common token has a long list, which is one thread's to add.
    for (int32_t token = lists.firsts[row]; token >= 0;) {
      int64_t count = 0;
      int32_t at = token;
      for (; count < kAhead && token >= 0; ++count) {
        token = lists.nexts[token];
      }
      add_terms<kAhead>(sums, columns, count, [&] {
        const Line<const float> term{gradient.data + at * gradient.strides[0], gradient.step};
        at = lists.nexts[at];
        return term;
      });
    }
    columns.for_each([&](int n, int64_t i) { output.at<float>(row, i) = sums[n]; });
  });
}

int64_t get_rows_back_scratch(const KernelCall& call) {
  return bytes_of(DType::kI32, call.output.shape[0] + call.inputs[0].shape[0]);
}

}  // namespace

void add_sum_kernels(Kernels& kernels) {
  kernels.push_back(
      {.op = BroadcastBack::kName, .run = broadcast_back, .scratch = broadcast_back_scratch});
  kernels.push_back(
      {.op = GetRowsBack::kName, .run = get_rows_back, .scratch = get_rows_back_scratch});
}

}  // namespace lockstep::cuda
