// broadcast_back. Each chunk of a sum belongs to a single thread, which adds its terms in order;
// nothing is atomic.
#include <utility>

#include "engine/backends/cuda/kernels/reduce.cuh"
#include "engine/backends/cuda/kernels/terms.cuh"
#include "engine/backends/grouping.h"

namespace lockstep::cuda {
namespace {

/// Sums each range of `span` terms. `sums` has the rows of `shape` once for each range.
void sum_terms(const KernelCall& call, const TensorView& terms, const Shape& shape, int64_t span,
               const TensorView& sums) {
  constexpr int kAhead = 8;
  const Grouping grouping(terms, shape);
  const View source(terms);
  const View output(sums);
  const int64_t rows = shape.rows();
  for_each_element(call, sums.shape.rows(), output.width,
                   [=] __device__(int64_t row, Columns columns) {
                     const int64_t first = row / rows * span;
                     Grouping::Cursor at = grouping.find(row % rows, first);
                     float totals[kColumnsPerThread] = {};
                     add_terms<kAhead>(totals, columns, min64(span, grouping.terms() - first), [&] {
                       const Line<const float> term{source.data + at.offset, source.step};
                       grouping.advance(at);
                       return term;
                     });
                     const auto y = output.row<float>(row);
                     columns.for_each([&](int n, int64_t i) { y[i] = totals[n]; });
                   });
}

__global__ void __launch_bounds__(kWarp* kMostRowWarps, 3)
    row_sums_kernel(int64_t rows, View input, float* sums) {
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

}  // namespace

void add_broadcast_back_kernel(Kernels& kernels) {
  kernels.push_back(
      {.op = BroadcastBack::kName, .run = broadcast_back, .scratch = broadcast_back_scratch});
}

}  // namespace lockstep::cuda
