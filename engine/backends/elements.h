// One element of each elementwise op's output, for the scalar kernels of the CPU and for the GPU.
#pragma once

#include "engine/math/activations.h"
#include "engine/math/softplus.h"
#include "engine/ops/op.h"

namespace lockstep {

LOCKSTEP_INLINE float element_of(Add /*op*/, float a, float b) {
  return a + b;
}

LOCKSTEP_INLINE float element_of(Mul /*op*/, float a, float b) {
  return a * b;
}

LOCKSTEP_INLINE float element_of(ClampedSwiglu op, float gate, float up) {
  return math::clamped_swiglu(gate, up, op.alpha, op.limit);
}

LOCKSTEP_INLINE float element_of(Gelu /*op*/, float x) {
  return math::gelu(x);
}

LOCKSTEP_INLINE float element_of(GeluErf /*op*/, float x) {
  return math::gelu_erf(x);
}

LOCKSTEP_INLINE float element_of(Scale op, float x) {
  return x * op.factor;
}

LOCKSTEP_INLINE float element_of(Softplus /*op*/, float x) {
  return math::softplus(x);
}

LOCKSTEP_INLINE float element_of(Sigmoid /*op*/, float x) {
  return math::sigmoid(x);
}

LOCKSTEP_INLINE float element_of(Silu /*op*/, float x) {
  return math::silu(x);
}

LOCKSTEP_INLINE float element_of(Softcap op, float x) {
  return math::softcap(x, op.cap);
}

}  // namespace lockstep
