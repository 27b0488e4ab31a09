// The inner loop of every float matmul: one fma chain for each output, the lanes across outputs.
#pragma once

#include "engine/backends/cpu/routines.h"

namespace lockstep::cpu {

template <typename S, typename Element>
struct ChainRoutines {
  using Vec = typename S::Vec;
  static constexpr int kMaxRows = 6;

  template <int Rows, int Vectors, bool Fetch>
  static void tile(const Chains<Element>& job, int64_t row, int64_t vector) {
    Vec sums[Rows][Vectors];
    for (auto& line : sums) {
      for (Vec& sum : line) {
        sum = Vec(0.0F);
      }
    }
    const float* a = job.a + row * job.a_stride;
    const Element* b = job.b + vector * job.b_stride;
    for (int64_t k = 0; k < job.length; ++k) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const Element* lanes = b + k * job.b_step + v * job.b_stride;
        if constexpr (Fetch) {
          __builtin_prefetch(reinterpret_cast<const char*>(lanes) + job.ahead);
        }
        const Vec column = S::load(lanes);
#pragma GCC unroll 6
        for (int r = 0; r < Rows; ++r) {
          sums[r][v] = fma(Vec(a[r * job.a_stride + k]), column, sums[r][v]);
        }
      }
    }
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        float* y = job.y + (row + r) * job.y_stride + (vector + v) * kLanes;
        S::store(y, job.add_to_y ? S::load(y) + sums[r][v] : sums[r][v]);
      }
    }
  }

  /// All the vectors of `Rows` rows, in the widest tiles that the registers hold.
  template <int Rows, int Vectors = 4>
  static void strip(const Chains<Element>& job, int64_t row, int64_t vector = 0) {
    if constexpr (Rows * Vectors <= S::kAccumulators) {
      for (; vector + Vectors <= job.vectors; vector += Vectors) {
        const bool fetch = row == 0 && job.ahead != 0;
        (fetch ? tile<Rows, Vectors, true> : tile<Rows, Vectors, false>)(job, row, vector);
      }
    }
    if constexpr (Vectors > 1) {
      strip<Rows, Vectors / 2>(job, row, vector);
    }
  }

  template <int Rows = kMaxRows>
  static void run(const Chains<Element>& job, int64_t row = 0) {
    for (; row + Rows <= job.rows; row += Rows) {
      strip<Rows>(job, row);
    }
    if constexpr (Rows > 1) {
      run<Rows - 1>(job, row);
    }
  }
};

}  // namespace lockstep::cpu
