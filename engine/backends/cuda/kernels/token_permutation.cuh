// Maps the slots that a matmul kernel works on to rows of activations and to weight matrices. In a
// matmul a slot is a token. In an expert_matmul it is an assignment: one token with one of its
// experts. The tiled kernels need the assignments sorted by expert.
#pragma once

#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/backends/cuda/panels.h"
#include "engine/backends/expert_call.h"
#include "engine/math/routing.h"

namespace lockstep::cuda {

/// The slots in one task of a tiled kernel. They all belong to one expert.
inline constexpr int kExpertTile = 64;

/// The size of a matmul's output, or of a tile of it.
struct Extent {
  int64_t rows;
  int64_t slots;

  constexpr int64_t tiles(Extent tile) const {
    return ceil_div(rows, tile.rows) * ceil_div(slots, tile.slots);
  }

  /// The number of tiles that the busiest SM computes.
  constexpr int64_t waves(Extent tile, int64_t sm_count) const {
    return ceil_div(tiles(tile), sm_count);
  }
};

/// The SMs of an H100 or H200. With this count, cases/ops.json must reach every size of tile.
inline constexpr int64_t kTestedSmCount = 132;

struct TokenPermutation {
  /// For a matmul, whose slots are its tokens in order.
  explicit TokenPermutation(const KernelCall& call)
      : weight(call.inputs[0]), x(call.inputs[1]), slots(call.tokens) {}

  /// For an expert_matmul, with its assignments unsorted.
  explicit TokenPermutation(const ExpertCall& call)
      : weight(call.matrix(0)),
        x(call.x),
        slots(call.assignments()),
        routes(call.routes),
        output(call.output),
        experts(call.experts()),
        matrix_bytes(call.matrix_bytes) {}

  LOCKSTEP_INLINE bool routed() const { return experts > 0; }

  Extent extent() const { return {weight.shape[0], slots}; }

  /// A slot's row of x and of the output, or -1 for a slot that only pads a tile.
  __device__ int64_t assignment_of(int64_t slot) const {
    return slot >= slots ? -1 : (assignment_at == nullptr ? slot : assignment_at[slot]);
  }

  __device__ int64_t expert_of(int64_t assignment) const {
    const auto index = static_cast<uint32_t>(assignment);
    const auto chosen = static_cast<uint32_t>(routes.width);
    return math::routed_expert(routes.at<const float>(index / chosen, 0, index % chosen), experts);
  }

  __device__ std::byte* matrix_of(int64_t assignment) const {
    return weight.data + (routed() ? expert_of(assignment) * matrix_bytes : 0);
  }

  /// Stores a thread's sums in an expert_matmul. `where(i)` gives a slot and a row.
  template <int Height, int Width, typename Where>
  __device__ __forceinline__ void scatter(const float (&sums)[Height][Width],
                                          const Where& where) const {
    const auto chosen = static_cast<int32_t>(routes.width);
#pragma unroll
    for (int i = 0; i < Height * Width; ++i) {
      const longlong2 at = where(i);
      if (const auto row = static_cast<int32_t>(assignment_of(at.x));
          row >= 0 && at.y < output.width) {
        output.at<float>(row / chosen, row % chosen, at.y) = sums[i / Width][i % Width];
      }
    }
  }

  View weight;  ///< The first matrix.
  View x;
  int64_t slots;
  const int32_t* assignment_at = nullptr;  ///< By slot. Null while unsorted.
  std::byte* up = nullptr;  ///< In a gated matmul, the up matrix. `weight` is the gate.

  // Only an expert_matmul sets these.
  View routes;
  View output;
  int64_t experts = 0;
  int64_t matrix_bytes = 0;
};

/// Sorts the assignments by expert, with no atomics. Each expert's run starts a tile.
class ExpertSorter {
 public:
  /// The assignments are cut into this many ranges, and one warp counts each range.
  static constexpr int kRanges = kWarp;

  ExpertSorter(const ExpertCall& call, ScratchParts& parts);

  /// The permutation that is valid once sort() has run.
  const TokenPermutation& permutation() const { return permutation_; }
  /// [experts, kRanges], on the device.
  const int32_t* counts() const { return counts_; }

  void sort(const KernelCall& call) const;

 private:
  TokenPermutation permutation_;
  int64_t assignments_;
  int32_t* assignment_at_;
  int32_t* counts_;
};

}  // namespace lockstep::cuda
