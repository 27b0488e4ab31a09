// Vector routines that work along one row.
//
// Everything in this folder is a template over S, an instruction set's layer (see avx2.cpp). S::Vec
// holds 16 floats on every instruction set, so an order written here is the same on all of them.
// S has internal linkage, and so has each instantiation: none can be linked in for another set.
#pragma once

#include "engine/backends/cpu/routines.h"
#include "engine/math/activations.h"
#include "engine/math/attention.h"
#include "engine/math/norm.h"
#include "engine/math/rotary.h"
#include "engine/ops/orders.h"

namespace lockstep::cpu {

template <typename S>
struct RowRoutines {
  using Vec = typename S::Vec;

  /// Elements [i, i + 16) of a row, with zeros past its end.
  struct Window {
    int64_t i;
    int64_t left;  ///< Elements from i to the end.

    LOCKSTEP_INLINE Vec load(const float* row) const {
      return left >= kLanes ? S::load(row + i) : S::load_first(row + i, left);
    }

    LOCKSTEP_INLINE void store(float* row, Vec value) const {
      if (left >= kLanes) {
        S::store(row + i, value);
      } else {
        S::store_first(row + i, value, left);
      }
    }

    /// `value`, with `filler` past the end.
    LOCKSTEP_INLINE Vec clip(Vec value, float filler) const {
      return left >= kLanes ? value : S::keep_first(value, left, Vec(filler));
    }
  };

  template <typename Action>
  static LOCKSTEP_INLINE void sweep(int64_t width, const Action& action) {
    for (int64_t i = 0; i < width; i += kLanes) {
      action(Window{i, width - i});
    }
  }

  /// The order of reduce_row(). A lane's sum is never -0, so zeros past the end change nothing.
  template <typename Step>
  static LOCKSTEP_INLINE float reduce(int64_t width, const Step& step) {
    static_assert(kReductionLanes == 2 * kLanes);
    float total = 0;
    for (int64_t first = 0; first < width; first += kChunk) {
      Vec low(0.0F);
      Vec high(0.0F);
      for (int64_t i = first; i < min64(width, first + kChunk); i += kReductionLanes) {
        low = step(low, Window{i, width - i});
        if (i + kLanes < width) {
          high = step(high, Window{i + kLanes, width - i - kLanes});
        }
      }
      total += S::fold_sum(low + high);
    }
    return total;
  }

  [[gnu::flatten]] static void add(const float* a, const float* b, float* y, int64_t count) {
    sweep(count, [&](Window at) { at.store(y, at.load(a) + at.load(b)); });
  }

  [[gnu::flatten]] static void mul(const float* a, const float* b, float* y, int64_t count) {
    sweep(count, [&](Window at) { at.store(y, at.load(a) * at.load(b)); });
  }

  [[gnu::flatten]] static void add_scaled(const float* x, float factor, float* y, int64_t count) {
    sweep(count, [&](Window at) { at.store(y, fma(at.load(x), Vec(factor), at.load(y))); });
  }

  static void silu(const float* x, float* y, int64_t count) {
    sweep(count, [&](Window at) { at.store(y, math::silu(at.load(x))); });
  }

  [[gnu::flatten]] static void gelu(const float* x, float* y, int64_t count) {
    sweep(count, [&](Window at) { at.store(y, math::gelu(at.load(x))); });
  }

  [[gnu::flatten]] static void gelu_erf(const float* x, float* y, int64_t count) {
    sweep(count, [&](Window at) { at.store(y, math::gelu_erf(at.load(x))); });
  }

  [[gnu::flatten]] static void sigmoid(const float* x, float* y, int64_t count) {
    sweep(count, [&](Window at) { at.store(y, math::sigmoid(at.load(x))); });
  }

  [[gnu::flatten]] static void scale(const float* x, float* y, int64_t count, float factor) {
    sweep(count, [&](Window at) { at.store(y, at.load(x) * Vec(factor)); });
  }

  [[gnu::flatten]] static void softcap(const float* x, float* y, int64_t count, float cap) {
    sweep(count, [&](Window at) { at.store(y, math::softcap(at.load(x), cap)); });
  }

  [[gnu::flatten]] static void clamped_swiglu(const float* gate, const float* up, float* y,
                                              int64_t count, float alpha, float limit) {
    sweep(count, [&](Window at) {
      at.store(y, math::clamped_swiglu(at.load(gate), at.load(up), alpha, limit));
    });
  }

  template <bool Centred>
  [[gnu::flatten]] static void norm(const float* x, float* y, int64_t width, float epsilon) {
    Vec mean(0.0F);
    if constexpr (Centred) {
      const float sum = reduce(width, [&](Vec lanes, Window at) { return lanes + at.load(x); });
      mean = Vec(sum / static_cast<float>(width));
    }
    const float squares = reduce(width, [&](Vec lanes, Window at) {
      const Vec centred = at.clip(at.load(x) - mean, 0);
      return fma(centred, centred, lanes);
    });
    const Vec factor(math::norm_factor(squares, width, epsilon));
    sweep(width, [&](Window at) { at.store(y, (at.load(x) - mean) * factor); });
  }

  [[gnu::flatten]] static void softmax(const float* x, const float* mask, float* y, int64_t width,
                                       float scale, float slope) {
    Vec largest(math::kLowest);
    sweep(width, [&](Window at) {
      const Vec bias = mask != nullptr ? at.load(mask) * Vec(slope) : Vec(0.0F);
      const Vec score = fma(at.load(x), Vec(scale), bias);
      largest = maximum(at.clip(score, math::kLowest), largest);
      at.store(y, score);
    });
    largest = Vec(S::fold_max(largest));
    const float sum = reduce(width, [&](Vec lanes, Window at) {
      const Vec weight = at.clip(math::softmax_weight(at.load(y) - largest), 0);
      at.store(y, weight);
      return lanes + weight;
    });
    sweep(width, [&](Window at) { at.store(y, math::normalise(at.load(y), sum)); });
  }

  /// Pairs are independent, so the compiler may spread them over lanes as it likes.
  template <bool Adjacent>
  static void rotate(const float* x, const float* cos, const float* sin, float direction, float* y,
                     int64_t pairs) {
#pragma omp simd
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const int64_t i = Adjacent ? 2 * pair : pair;
      const int64_t j = Adjacent ? 2 * pair + 1 : pair + pairs;
      float first = x[i];
      float second = x[j];
      math::rotate(first, second, cos[pair], direction * sin[pair]);
      y[i] = first;
      y[j] = second;
    }
  }

  template <typename From, typename To>
  static void convert(const From* x, To* y, int64_t count) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      S::store(y + i, S::load(x + i));
    }
    for (; i < count; ++i) {
      y[i] = narrow<To>(widen(x[i]));
    }
  }
};

}  // namespace lockstep::cpu
