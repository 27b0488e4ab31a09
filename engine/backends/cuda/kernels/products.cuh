// What the products share: the steps between a finished sum and its store, and so their fused
// forms.
#pragma once

#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/backends/cuda/kernels/lineup.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/math/activations.h"
#include "engine/runtime/fused_ops.h"

namespace lockstep::cuda {

__device__ __forceinline__ float gate(float gate_sum, float up_sum) {
  return math::silu(gate_sum) * up_sum;
}

/// A product's output [tokens, rows].
struct Outlet {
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

  explicit Outlet(const TensorView& output)
      : tokens(output.shape[0]), rows(output.shape[1]), y(output) {}

  /// Finishes and stores a thread's sums. `place(i)` gives the token and row of the ith, which may
  /// lie outside. Each stage loads all that it needs at once.
  template <int Height, int Width, typename Place>
  __device__ __forceinline__ void store(float (&sums)[Height][Width], const Place& place) const {
    constexpr int kCount = Height * Width;
    const auto combine = [&](const Plane& plane, const auto& step) {
      float others[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const longlong2 at = place(i);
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
      if (const longlong2 at = place(i); at.x < tokens && at.y < rows) {
        y.at(at.x, at.y) = sums[i / Width][i % Width];
      }
    }
  }

  /// The same, or for a routed product its scatter.
  template <int Height, int Width, typename Place>
  __device__ __forceinline__ void store(const Lineup& lineup, float (&sums)[Height][Width],
                                        const Place& place) const {
    lineup.routed() ? lineup.scatter(sums, place) : store(sums, place);
  }

  int64_t tokens;
  int64_t rows;
  Plane y;
  /// The output holds a gate: the product of the same activations with another weight.
  bool gated = false;
  int addend_count = 0;
  Plane addends[2];
};

/// A way to multiply, for float weights or for quantised ones.
struct ProductMethod {
  std::string name;
  bool quantised = false;
  /// The outlet is not used where the lineup is routed.
  void (*multiply)(const KernelCall& call, const Lineup& lineup, const Outlet& outlet);
  /// Bytes for so many places. Null: none.
  int64_t (*scratch)(const TensorView& weight, int64_t places) = nullptr;
  int64_t max_tokens = std::numeric_limits<int64_t>::max();
  std::vector<int64_t> token_tiles;  ///< With any, an expert's tokens must come together.
  bool takes_up = false;             ///< It heeds Lineup::up, so a gated product is one launch.
};

/// Adds the method as a matmul, for each quantised type apart, with its two fused forms.
void add_product(Kernels& kernels, const ProductMethod& method);
/// Adds it as an expert_matmul.
void add_expert_product(Kernels& kernels, const ProductMethod& method);

}  // namespace lockstep::cuda
