// Matmuls with F32, F16 and BF16 weights.
#pragma once

#include "engine/backends/cpu/simd/chains.h"
#include "engine/ops/orders.h"

namespace lockstep::cpu {

template <typename S>
struct FloatMatmulRoutines {
  static constexpr int64_t kRows = MatmulArgs::kMaxRows;
  static constexpr int64_t kPrefetchBytes = 1024;
  static_assert(MatmulArgs::kScratchFloats == (kChunk + MatmulArgs::kMaxTokens) * kRows);

  /// to[column][row] = from[row][column].
  static void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                        float* to, int64_t to_stride) {
    for (int64_t row = 0; row < rows; row += 8) {
      int64_t column = 0;
      for (; row + 8 <= rows && column + 8 <= columns; column += 8) {
        S::transpose_8x8(from + row * from_stride + column, from_stride,
                         to + column * to_stride + row, to_stride);
      }
      for (; column < columns; ++column) {
        for (int64_t r = row; r < min64(rows, row + 8); ++r) {
          to[column * to_stride + r] = from[r * from_stride + column];
        }
      }
    }
  }

  /// Points `job` at one chunk of the weights. Row-major F32 is first transposed into `staging`;
  /// lanes past the last row then compute on whatever is there, and are dropped.
  template <typename Element>
  static void aim(Chains<Element>& job, const MatmulArgs& args, int64_t first, float* staging) {
    const auto* weights = reinterpret_cast<const Element*>(args.weights);
    const int64_t stride = args.weight_stride / int64_t{sizeof(Element)};
    job.b_step = kLanes;
    if constexpr (sizeof(Element) == sizeof(float)) {
      job.b = staging;
      job.b_stride = kChunk * kLanes;
      for (int64_t v = 0; v < job.vectors; ++v) {
        transpose(weights + v * kLanes * stride + first, stride,
                  min64(kLanes, args.rows - v * kLanes), job.length, staging + v * job.b_stride,
                  kLanes);
      }
    } else {
      job.b = weights + first * kLanes;
      job.b_stride = stride;
      job.ahead = kPrefetchBytes;
    }
  }

  template <typename Element>
  static void multiply(const MatmulArgs& args) {
    float* staging = args.scratch;
    float* totals = staging + kChunk * kRows;
    __builtin_memset(totals, 0, args.tokens * kRows * sizeof(float));
    Chains<Element> job{.a_stride = args.x_stride / int64_t{sizeof(float)},
                        .rows = args.tokens,
                        .vectors = ceil_div(args.rows, kLanes),
                        .y = totals,
                        .y_stride = kRows,
                        .add_to_y = true};
    for (int64_t first = 0; first < args.width; first += kChunk) {
      job.a = reinterpret_cast<const float*>(args.x) + first;
      job.length = min64(kChunk, args.width - first);
      aim(job, args, first, staging);
      ChainRoutines<S, Element>::run(job);
    }
    for (int64_t token = 0; token < args.tokens; ++token) {
      __builtin_memcpy(args.y + token * args.y_stride, totals + token * kRows,
                       args.rows * sizeof(float));
    }
  }

  template <typename Element>
  static void unpack(const std::byte* panel, int64_t width, float* rows) {
    constexpr int64_t kColumns = 64;
    alignas(64) float widened[kColumns * kLanes];
    for (int64_t first = 0; first < width; first += kColumns) {
      const int64_t count = min64(kColumns, width - first);
      for (int64_t k = 0; k < count; ++k) {
        S::store(widened + k * kLanes,
                 S::load(reinterpret_cast<const Element*>(panel) + (first + k) * kLanes));
      }
      transpose(widened, kLanes, count, kLanes, rows + first, width);
    }
  }
};

}  // namespace lockstep::cpu
