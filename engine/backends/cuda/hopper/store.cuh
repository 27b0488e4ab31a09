// The epilogue of a kernel that has an SM to itself, where no other block hides its latency. A warp
// turns its sums over in shared memory, and a short loop then finishes and stores whole lines.
#pragma once

#include "engine/backends/cuda/kernels/matmul.cuh"

namespace lockstep::cuda {

/// The sums that a warp takes at a time, and room for them with each token's padded.
inline constexpr int kPassSums = 8 * kWarp;
struct alignas(16) TurnedSums {
  float values[kPassSums + kPassSums / 4];
};

/// A lane's share of one pass: four neighbouring rows of each of two tokens.
class LaneShare {
 public:
  __device__ __forceinline__ LaneShare(int slot, int row, const TokenPermutation& permutation)
      : permutation_(permutation), slot_(slot), row_(row) {}

  /// Past the last token it reads that token again.
  __device__ __forceinline__ void load(const Epilogue::Plane& plane, float (&values)[8]) const {
#pragma unroll
    for (int token = 0; token < 2; ++token) {
      const Line<float> line{
          plane.data + min64(slot_ + token, permutation_.slots - 1) * plane.token_stride,
          plane.row_stride};
      const Pack<float, 4> four =
          row_ + 4 <= rows() && line.is_packed() ? line.pack(row_) : line.gather(row_, rows());
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        values[4 * token + i] = four.values[i];
      }
    }
  }

  __device__ __forceinline__ void store(const Epilogue& y, const float (&values)[8]) const {
#pragma unroll
    for (int token = 0; token < 2; ++token) {
      if (const auto assignment = static_cast<int>(permutation_.assignment_of(slot_ + token));
          assignment >= 0) {
        line_of(assignment, y)
            .scatter(row_, rows(),
                     {{values[int64_t{4} * token], values[4 * token + 1], values[4 * token + 2],
                       values[4 * token + 3]}});
      }
    }
  }

 private:
  __device__ __forceinline__ int64_t rows() const {
    return permutation_.weight.shape[0];
  }

  __device__ __forceinline__ Line<float> line_of(int assignment, const Epilogue& y) const {
    if (!permutation_.routed()) {
      return {y.y.data + assignment * y.y.token_stride, y.y.row_stride};
    }
    const View& output = permutation_.output;
    const auto chosen = static_cast<int>(permutation_.routes.width);
    return {
        reinterpret_cast<std::byte*>(&output.at<float>(assignment / chosen, assignment % chosen)),
        output.step};
  }

  const TokenPermutation& permutation_;
  int slot_;
  int row_;
};

/// As Epilogue::store() does. `others` has the gates, or else the first addends.
__device__ __forceinline__ void finish_share(float (&sums)[8], const float (&others)[8],
                                             const LaneShare& share, const Epilogue& y) {
  if (y.gated) {
    // A division branches, so the exponentials come first, where they can overlap.
    float denominators[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      denominators[i] = math::silu_denominator(others[i]);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sums[i] *= others[i] / denominators[i];
    }
  }
#pragma unroll 1
  for (int index = 0; index < y.addend_count; ++index) {
    float later[8];
    const bool is_loaded = index == 0 && !y.gated;
    if (!is_loaded) {
      share.load(index == 0 ? y.addends[0] : y.addends[1], later);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sums[i] += is_loaded ? others[i] : later[i];
    }
  }
}

/// `sums` lie as a tensor core leaves them: lane 4g + t has rows g + 8r, and of each eight tokens
/// 2t and 2t + 1. Each of the `Parts` has further tokens.
template <int Parts, int Rows, int Tokens>
__device__ __forceinline__ void store_fragments(const float (&sums)[Parts][Rows][Tokens],
                                                int first_row, int first_slot, TurnedSums& turned,
                                                const TokenPermutation& permutation,
                                                const Epilogue& y) {
  constexpr int kPitch = 8 * Rows + 4;
  constexpr int kPassTokens = 8 / Rows;  // Of a lane's.
  constexpr int kPasses = Parts * Tokens / kPassTokens;
  const auto lane = static_cast<int>(threadIdx.x);
  const int token = lane / (2 * Rows) * 2;
  const int row = lane % (2 * Rows) * 4;
  const auto share_of = [&](int pass) {
    return LaneShare(first_slot + pass * 4 * kPassTokens + token, first_row + row, permutation);
  };
  float next[8] = {};
  const auto load_ahead = [&](int pass) {
    if (pass < kPasses && (y.gated || y.addend_count > 0)) {
      share_of(pass).load(y.gated ? y.y : y.addends[0], next);
    }
  };
  load_ahead(0);
#pragma unroll 1
  for (int pass = 0; pass < kPasses; ++pass) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Parts * Tokens * Rows; ++i) {
      if (const int own = i / Rows % kPassTokens; i / 8 == pass) {
        turned.values[(own / 2 * 8 + lane % 4 * 2 + own % 2) * kPitch + i % Rows * 8 + lane / 4] =
            sums[i / Rows / Tokens][i % Rows][i / Rows % Tokens];
      }
    }
    __syncwarp();
    float values[8];
    float others[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      values[i] = pack_at<4>(&turned.values[(token + i / 4) * kPitch + row]).values[i % 4];
      others[i] = next[i];
    }
    load_ahead(pass + 1);
    finish_share(values, others, share_of(pass), y);
    share_of(pass).store(y, values);
  }
}

}  // namespace lockstep::cuda
