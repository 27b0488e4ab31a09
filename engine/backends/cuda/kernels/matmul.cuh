// What the matmul kernels share: the epilogue, which holds their fused forms, and how they are
// added to the table.
#pragma once

#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/backends/cuda/kernels/token_permutation.cuh"
#include "engine/math/activations.h"
#include "engine/runtime/fused_ops.h"

namespace lockstep::cuda {

__device__ __forceinline__ float gate(float gate_sum, float up_sum) {
  return math::silu(gate_sum) * up_sum;
}

/// The steps from a finished sum to its store in the output [tokens, rows]: a gate, then addends.
struct Epilogue {
  struct Plane {
    Plane() = default;
    explicit Plane(const TensorView& view)
        : data(view.data), token_stride(view.strides[0]), row_stride(view.strides[1]) {}

    __device__ float& at(int64_t token, int64_t row) const {
      return *reinterpret_cast<float*>(data + token * token_stride + row * row_stride);
    }

    std::byte* data = nullptr;
    int64_t token_stride = 0;
    int64_t row_stride = 0;
  };

  explicit Epilogue(const TensorView& output)
      : tokens(output.shape[0]), rows(output.shape[1]), y(output) {}

  /// Finishes and stores a thread's sums. `coordinates(i)` gives the token and row of sum i, which
  /// may lie outside the output. Each stage loads all that it needs at once.
  template <int Height, int Width, typename Coordinates>
  __device__ __forceinline__ void store(float (&sums)[Height][Width],
                                        const Coordinates& coordinates) const {
    constexpr int kCount = Height * Width;
    const auto combine = [&](const Plane& plane, const auto& step) {
      float others[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const longlong2 at = coordinates(i);
        others[i] = at.x < tokens && at.y < rows ? plane.at(at.x, at.y) : 0;
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        sums[i / Width][i % Width] = step(others[i], sums[i / Width][i % Width]);
      }
    };
    if (gated) {
      combine(y, [](float gate_sum, float up_sum) { return gate(gate_sum, up_sum); });
    }
#pragma unroll 1
    for (int index = 0; index < addend_count; ++index) {
      combine(index == 0 ? addends[0] : addends[1],
              [](float addend, float total) { return total + addend; });
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (const longlong2 at = coordinates(i); at.x < tokens && at.y < rows) {
        y.at(at.x, at.y) = sums[i / Width][i % Width];
      }
    }
  }

  /// As above, but an expert_matmul scatters its sums through the permutation instead.
  template <int Height, int Width, typename Coordinates>
  __device__ __forceinline__ void store(const TokenPermutation& permutation,
                                        float (&sums)[Height][Width],
                                        const Coordinates& coordinates) const {
    permutation.routed() ? permutation.scatter(sums, coordinates) : store(sums, coordinates);
  }

  int64_t tokens;
  int64_t rows;
  Plane y;
  /// The output holds a gate: the matmul of the same activations with another weight.
  bool gated = false;
  int addend_count = 0;
  Plane addends[2];
};

/// A way to multiply, for the weights whose activations have one downcast.
struct MatmulMethod {
  std::string name;
  Downcast downcast = Downcast::kNone;
  /// The epilogue is not used where the permutation is routed.
  void (*multiply)(const KernelCall& call, const TokenPermutation& permutation,
                   const Epilogue& epilogue);
  /// The scratch bytes for that many slots. Null if it needs none.
  int64_t (*scratch)(const TensorView& weight, int64_t slots) = nullptr;
  int64_t max_tokens = std::numeric_limits<int64_t>::max();
  std::vector<int64_t> token_tiles;  ///< If there are any, assignments are sorted by expert.
  bool takes_up = false;             ///< It computes a gated matmul in one launch.
  // If it takes only some of those types. Null: all.
  bool (*takes_type)(DType dtype) = nullptr;

  bool takes(DType dtype) const {
    return downcast_for(dtype) == downcast && (takes_type == nullptr || takes_type(dtype));
  }
};

/// Adds the method as a matmul, once for each quantised type, with its two fused forms.
void add_matmul(Kernels& kernels, const MatmulMethod& method);
/// Adds it as an expert_matmul.
void add_expert_matmul(Kernels& kernels, const MatmulMethod& method);

/// Float weights times any number of tokens, with the chunks of each row side by side.
void multiply_float_split(const KernelCall& call, const TokenPermutation& permutation,
                          const Epilogue& epilogue);

}  // namespace lockstep::cuda
