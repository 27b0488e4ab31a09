// Vector routines of the recurrent ops. A lane has one channel, or one column of a state.
#pragma once

#include "engine/backends/cpu/simd/rows.h"
#include "engine/math/delta_rule.h"

namespace lockstep::cpu {

template <typename S>
struct RecurrentRoutines {
  using Vec = typename S::Vec;
  using Window = typename RowRoutines<S>::Window;

  [[gnu::flatten]] static void convolve(const float* const* x, const float* weights, int64_t taps,
                                        float* y, int64_t width) {
    RowRoutines<S>::sweep(width, [&](Window window) {
      Vec sum(0.0F);
      for (int64_t tap = 0; tap < taps; ++tap) {
        sum = fma(window.load(x[tap]), window.load(weights + tap * width), sum);
      }
      window.store(y, sum);
    });
  }

  /// The sum over the rows of `factors[row] * value_of(row)`.
  template <typename Value>
  static LOCKSTEP_INLINE Vec dot(const float* factors, int64_t rows, const Value& value_of) {
    Vec sums[kDeltaLanes];
#pragma GCC unroll 8
    for (Vec& sum : sums) {
      sum = Vec(0.0F);
    }
    for (int64_t row = 0; row < rows; row += kDeltaLanes) {
#pragma GCC unroll 8
      for (int lane = 0; lane < kDeltaLanes; ++lane) {
        sums[lane] = fma(Vec(factors[row + lane]), value_of(row + lane), sums[lane]);
      }
    }
    return math::fold_lanes(sums);
  }

  static LOCKSTEP_INLINE void step(const DeltaHead& head, int64_t token, Window columns,
                                   Vec* state) {
    const auto of_token = [&](DeltaHead::Operand all) { return all.data + token * all.stride; };
    const float* key = of_token(head.keys);
    const Vec decay = math::exp(Vec(*of_token(head.log_decays)));
    const Vec recalled = dot(key, head.key_dim, [&](int64_t row) { return state[row]; });
    const Vec delta = math::delta(columns.load(of_token(head.values)), recalled, decay,
                                  Vec(*of_token(head.betas)));
    const Vec sum = dot(of_token(head.queries), head.key_dim, [&](int64_t row) {
      return state[row] = math::updated(state[row], decay, Vec(key[row]), delta);
    });
    columns.store(head.y + token * head.y_stride, sum * Vec(head.scale));
  }

  /// Sixteen columns go through all the tokens in a copy. In the state itself their rows lie a
  /// power of two apart, and would crowd each other out of the first cache.
  [[gnu::flatten]] static void delta_rule(const DeltaHead& given) {
    const DeltaHead head = given;
    RowRoutines<S>::sweep(head.value_dim, [&](Window columns) {
      Vec state[DeltaHead::kMaxKeyDim];
      for (int64_t row = 0; row < head.key_dim; ++row) {
        const float* stored = head.state + row * head.value_dim;
        __builtin_prefetch(stored + columns.i + kLanes, 1, 2);
        state[row] = head.starts ? Vec(0.0F) : columns.load(stored);
      }
      for (int64_t token = head.first; token < head.end; ++token) {
        if (head.sequences[token] == head.sequences[head.first]) {
          step(head, token, columns, state);
        }
      }
      for (int64_t row = 0; row < head.key_dim; ++row) {
        columns.store(head.state + row * head.value_dim, state[row]);
      }
    });
  }
};

}  // namespace lockstep::cpu
