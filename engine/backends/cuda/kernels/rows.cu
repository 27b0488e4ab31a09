// rms_norm, layer_norm and softmax: a block for each row.
#include <algorithm>
#include <array>
#include <type_traits>

#include "engine/backends/cuda/kernels/reduce.cuh"
#include "engine/math/alibi.h"
#include "engine/math/norm.h"
#include "engine/runtime/fused_ops.h"

namespace lockstep::cuda {
namespace {

/// What follows a fused norm. Either may have no data.
struct Affine {
  View scale;
  View bias;
};

/// The operands of one element. An operand that the call lacks gets a value that changes no bit.
struct NormTerms {
  float x = 0;
  float scale = 1;
  float bias = -0.0F;
};

/// A layer's vector was last read a token ago, and has left the cache since.
__device__ __forceinline__ void prefetch_vector(Line<float> vector, int64_t width) {
  constexpr int kPerThread = kChunk / kWarp;
  const int64_t first = int64_t{threadIdx.y * kWarp + threadIdx.x} * kPerThread;
  if (vector.data != nullptr && first < width) {
    prefetch(&vector[first]);
  }
}

/// A row is one SM's work, and with any strides most of that is arithmetic on addresses.
template <bool Centred, bool Dense>
__global__ void __launch_bounds__(kWarp* kMostRowWarps, 2)
    norm_kernel(int64_t rows, View input, View output, float epsilon, Affine affine) {
  for_each_task_without_waiting(rows, [&](int64_t row) {
    const auto line_of = [&](const View& view) {
      return Line<float>{view.row<float>(row).data, Dense ? int64_t{sizeof(float)} : view.step};
    };
    const Line<float> x = line_of(input);
    const Line<float> y = line_of(output);
    const Line<float> scale = line_of(affine.scale);
    const Line<float> bias = line_of(affine.bias);
    const int64_t width = input.width;
    prefetch_vector(scale, width);
    prefetch_vector(bias, width);
    wait_for_prior_kernels();

    const auto read = [&](int64_t i) { return x[i]; };
    const auto read_terms = [&](int64_t i) {
      NormTerms terms{x[i]};
      terms.scale = scale.data != nullptr ? scale[i] : terms.scale;
      terms.bias = bias.data != nullptr ? bias[i] : terms.bias;
      return terms;
    };
    // A row of up to 4,096 values then waits for memory once.
    const LaneValues<NormTerms> held(threadIdx.y * kChunk, width, read_terms);
    float mean = 0;
    if constexpr (Centred) {
      mean = reduce_row(width, read, [](float lane, float value) { return lane + value; }) /
             static_cast<float>(width);
    }
    const float squares = reduce_row(width, read, [&](float lane, float value) {
      return math::fma(value - mean, value - mean, lane);
    });
    const float factor = math::norm_factor(squares, width, epsilon);
    const auto write = [&](int64_t i, NormTerms terms) {
      y[i] = (terms.x - mean) * factor * terms.scale + terms.bias;
    };
    held.for_each(write);
    sweep_row(width, read_terms, write, 1);
  });
}

template <typename Norm>
void norm(const KernelCall& call) {
  const Shape& shape = call.output.shape;
  const auto operand = [&](size_t input) {
    return input < call.input_count ? View(call.inputs[input].broadcast(shape)) : View();
  };
  const View x(call.inputs[0]);
  const View y(call.output);
  const Affine affine{operand(1), operand(2)};
  const bool dense = std::ranges::all_of(
      std::array{x, y, affine.scale, affine.bias},
      [](const View& view) { return view.data == nullptr || view.step == sizeof(float); });
  constexpr bool kCentred = std::is_same_v<Norm, LayerNorm>;
  launch(call, dense ? norm_kernel<kCentred, true> : norm_kernel<kCentred, false>,
         {shape.rows(), row_threads(shape.width())}, x, y, call.parameters<Norm>().epsilon, affine);
}

void scaled_norm(const KernelCall& call) {
  std::holds_alternative<LayerNorm>(*call.op) ? norm<LayerNorm>(call) : norm<RmsNorm>(call);
}

/// A mask with null data means no mask.
__global__ void softmax_kernel(int64_t rows, View input, View masks, View output, float scale,
                               math::AlibiSlopes slopes) {
  for_each_task(rows, [&](int64_t row) {
    const auto x = input.row<const float>(row);
    const auto mask = masks.row<const float>(row);
    const auto y = output.row<float>(row);
    const float slope = slopes[row];
    softmax_row(
        input.width,
        [&](int64_t i) {
          return math::fma(x[i], scale, masks.data != nullptr ? mask[i] * slope : 0.0F);
        },
        [&](int64_t i, float probability) { y[i] = probability; });
  });
}

/// The same bits for a row of one chunk with no mask, such as a router's. A task is a row, for one
/// warp. Its time is that of fetching its code, so no loop is unrolled.
__global__ void short_softmax_kernel(int64_t rows, View input, View output, float scale) {
  const auto width = static_cast<int>(input.width);
  for_each_task(rows, [&](int64_t row) {
    const auto for_each_score = [&](const auto& visit) {
#pragma unroll 1
      for (auto i = static_cast<int>(threadIdx.x); i < width; i += kWarp) {
        visit(i, math::fma(input.at<const float>(row, i), scale, 0.0F));
      }
    };
    float largest = math::kLowest;
    for_each_score([&](int /*i*/, float score) { largest = math::maximum(score, largest); });
    largest = warp_max(largest);
    float sum = 0;
    for_each_score([&](int i, float score) {
      sum += output.at<float>(row, i) = math::softmax_weight(score - largest);
    });
    sum = warp_sum(sum);
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < width; i += kWarp) {
      output.at<float>(row, i) = math::normalise(output.at<float>(row, i), sum);
    }
  });
}

void softmax(const KernelCall& call) {
  const Shape& shape = call.output.shape;
  const auto& op = call.parameters<Softmax>();
  if (shape.rank() == 2 && shape.width() <= kChunk && call.input_count == 1) {
    launch(call, short_softmax_kernel, {shape.rows(), kWarp}, View(call.inputs[0]),
           View(call.output), op.scale);
    return;
  }
  const View masks = call.input_count > 1 ? View(call.inputs[1].broadcast(shape)) : View();
  launch(call, softmax_kernel, {shape.rows(), row_threads(shape.width())}, View(call.inputs[0]),
         masks, View(call.output), op.scale, math::AlibiSlopes(op.max_bias, shape));
}

}  // namespace

void add_row_kernels(Kernels& kernels) {
  kernels.push_back({.op = RmsNorm::kName, .run = norm<RmsNorm>});
  kernels.push_back({.op = LayerNorm::kName, .run = norm<LayerNorm>});
  kernels.push_back({.op = Softmax::kName, .run = softmax});
  kernels.push_back({.op = fused::kScaledNorm, .run = scaled_norm});
}

}  // namespace lockstep::cuda
