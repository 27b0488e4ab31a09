// rms_norm, layer_norm and softmax: a block for each row.
#include <type_traits>

#include "engine/backends/cuda/kernels/reduce.cuh"
#include "engine/math/norm.h"

namespace lockstep::cuda {
namespace {

template <bool Centred>
__global__ void norm_kernel(int64_t rows, View input, View output, float epsilon) {
  for_each_task(rows, [&](int64_t row) {
    const auto x = input.row<const float>(row);
    const auto y = output.row<float>(row);
    const int64_t width = input.width;
    const auto read = [&](int64_t i) { return x[i]; };
    float mean = 0;
    if constexpr (Centred) {
      mean = reduce_row(width, read, [](float lane, float value) { return lane + value; }) /
             static_cast<float>(width);
    }
    const float squares = reduce_row(width, read, [&](float lane, float value) {
      return math::fused(value - mean, value - mean, lane);
    });
    const float factor = math::norm_factor(squares, width, epsilon);
    sweep_row(width, read, [&](int64_t i, float value) { y[i] = (value - mean) * factor; });
  });
}

template <typename Norm>
void norm(const KernelCall& call) {
  const Shape& shape = call.output.shape;
  launch(call, norm_kernel<std::is_same_v<Norm, LayerNorm>>,
         {shape.rows(), row_threads(shape.width())}, View(call.inputs[0]), View(call.output),
         call.parameters<Norm>().epsilon);
}

/// A mask with no data is none.
__global__ void softmax_kernel(int64_t rows, View input, View masks, View output, float scale) {
  for_each_task(rows, [&](int64_t row) {
    const auto x = input.row<const float>(row);
    const auto mask = masks.row<const float>(row);
    const auto y = output.row<float>(row);
    softmax_row(
        input.width,
        [&](int64_t i) { return math::fused(x[i], scale, masks.data != nullptr ? mask[i] : 0.0F); },
        [&](int64_t i, float probability) { y[i] = probability; });
  });
}

void softmax(const KernelCall& call) {
  const Shape& shape = call.output.shape;
  const View masks = call.input_count > 1 ? View(call.inputs[1].broadcast(shape)) : View();
  launch(call, softmax_kernel, {shape.rows(), row_threads(shape.width())}, View(call.inputs[0]),
         masks, View(call.output), call.parameters<Softmax>().scale);
}

}  // namespace

void add_row_kernels(Kernels& kernels) {
  kernels.push_back({.op = RmsNorm::kName, .run = norm<RmsNorm>});
  kernels.push_back({.op = LayerNorm::kName, .run = norm<LayerNorm>});
  kernels.push_back({.op = Softmax::kName, .run = softmax});
}

}  // namespace lockstep::cuda
