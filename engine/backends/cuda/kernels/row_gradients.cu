// rms_norm_back and softmax_back: a block for each row. Its first sweep reads both operands, and
// the later ones find them in the cache.
#include "engine/backends/cuda/kernels/reduce.cuh"
#include "engine/math/gradients.h"

namespace lockstep::cuda {
namespace {

// Each gives the function from a row's elements to its result's. `dot` is the operands' product.

__device__ auto rule_for(RmsNormBack op, Line<const float> x, int64_t width, float dot) {
  const float squares = reduce_row(
      width, [&](int64_t i) { return x[i]; },
      [](float lane, float value) { return math::fma(value, value, lane); });
  return math::NormGradient(squares, dot, width, op.epsilon);
}

__device__ auto rule_for(SoftmaxBack op, Line<const float> /*y*/, int64_t /*width*/, float dot) {
  return
      [=](float gradient, float y) { return math::softmax_gradient(gradient, y, dot, op.scale); };
}

template <typename Back>
__global__ void __launch_bounds__(kWarp* kMostRowWarps, 2)
    row_gradient_kernel(int64_t rows, View gradients, View saved, View output, Back op) {
  for_each_task(rows, [&](int64_t row) {
    const auto gradient = gradients.row<const float>(row);
    const auto x = saved.row<const float>(row);
    const auto y = output.row<float>(row);
    const auto read = [&](int64_t i) { return float2{gradient[i], x[i]}; };
    const float dot = reduce_row(output.width, read, [](float lane, float2 pair) {
      return math::fma(pair.x, pair.y, lane);
    });
    const auto rule = rule_for(op, x, output.width, dot);
    sweep_row(output.width, read, [&](int64_t i, float2 pair) { y[i] = rule(pair.x, pair.y); });
  });
}

template <typename Back>
void row_gradient(const KernelCall& call) {
  const Shape& shape = call.output.shape;
  launch(call, row_gradient_kernel<Back>, {shape.rows(), row_threads(shape.width())},
         View(call.inputs[0]), View(call.inputs[1]), View(call.output), call.parameters<Back>());
}

}  // namespace

void add_row_gradient_kernels(Kernels& kernels) {
  kernels.push_back({.op = RmsNormBack::kName, .run = row_gradient<RmsNormBack>});
  kernels.push_back({.op = SoftmaxBack::kName, .run = row_gradient<SoftmaxBack>});
}

}  // namespace lockstep::cuda
