// Vector routines of the backward ops that work along one row, and of cross entropy.
#pragma once

#include "engine/backends/cpu/simd/rows.h"
#include "engine/math/gradients.h"

namespace lockstep::cpu {

template <typename S>
struct RowGradientRoutines {
  using Vec = typename S::Vec;
  using Rows = RowRoutines<S>;
  using Window = typename Rows::Window;

  static LOCKSTEP_INLINE float dot(const float* a, const float* b, int64_t width) {
    return Rows::reduce(width,
                        [&](Vec lanes, Window at) { return fma(at.load(a), at.load(b), lanes); });
  }

  [[gnu::flatten]] static void silu(const float* gradient, const float* x, float* y,
                                    int64_t count) {
    Rows::sweep(
        count, [&](Window at) { at.store(y, math::silu_gradient(at.load(gradient), at.load(x))); });
  }

  [[gnu::flatten]] static void rms_norm(const float* gradient, const float* x, float* y,
                                        int64_t width, float epsilon) {
    const math::NormGradient rule(dot(x, x, width), dot(gradient, x, width), width, epsilon);
    Rows::sweep(width, [&](Window at) { at.store(y, rule(at.load(gradient), at.load(x))); });
  }

  [[gnu::flatten]] static void softmax(const float* gradient, const float* p, float* y,
                                       int64_t width, float scale) {
    const float mean = dot(gradient, p, width);
    Rows::sweep(width, [&](Window at) {
      at.store(y, math::softmax_gradient(at.load(gradient), at.load(p), mean, scale));
    });
  }

  [[gnu::flatten]] static math::Partition partition(const float* logits, int64_t count) {
    Vec maxima(math::kLowest);
    Rows::sweep(count, [&](Window at) {
      maxima = maximum(at.clip(at.load(logits), math::kLowest), maxima);
    });
    const float largest = S::fold_max(maxima);
    return {largest, Rows::reduce(count, [&](Vec lanes, Window at) {
              return lanes + at.clip(math::softmax_weight(at.load(logits) - Vec(largest)), 0);
            })};
  }

  [[gnu::flatten]] static void probabilities(const float* logits, math::Partition row, float factor,
                                             float* y, int64_t width) {
    const math::Probabilities probability(row);
    Rows::sweep(width, [&](Window at) { at.store(y, Vec(factor) * probability(at.load(logits))); });
  }

  static constexpr GradientRoutines table() {
    return {silu, rms_norm, softmax, partition, probabilities};
  }
};

}  // namespace lockstep::cpu
