// The table of routines for one instruction set's layer.
#pragma once

#include "engine/backends/cpu/simd/attention.h"
#include "engine/backends/cpu/simd/digest.h"
#include "engine/backends/cpu/simd/float_matmul.h"
#include "engine/backends/cpu/simd/gradients.h"
#include "engine/backends/cpu/simd/quantised_matmul.h"
#include "engine/backends/cpu/simd/recurrent.h"
#include "engine/backends/cpu/simd/rows.h"
#include "engine/backends/cpu/simd/sliced_matmul.h"

namespace lockstep::cpu {

template <typename S, typename... Blocks>
constexpr Routines make_routines(const char* isa, BlockList<Blocks...> /*formats*/) noexcept {
  using Rows = RowRoutines<S>;
  using Floats = FloatMatmulRoutines<S>;
  return {
      .isa = isa,
      .quantised_tile = S::kTileTokens,
      .float_tile = ChainRoutines<S, float>::kMaxRows,
      .add = Rows::add,
      .mul = Rows::mul,
      .add_scaled = Rows::add_scaled,
      .silu = Rows::silu,
      .gelu = Rows::gelu,
      .gelu_erf = Rows::gelu_erf,
      .sigmoid = Rows::sigmoid,
      .scale = Rows::scale,
      .softcap = Rows::softcap,
      .clamped_swiglu = Rows::clamped_swiglu,
      .rms_norm = Rows::template norm<false>,
      .layer_norm = Rows::template norm<true>,
      .softmax = Rows::softmax,
      .rotate_adjacent = Rows::template rotate<true>,
      .rotate_half_split = Rows::template rotate<false>,
      .to_halves = Rows::template convert<float, Half>,
      .from_halves = Rows::template convert<Half, float>,
      .transpose = Floats::transpose,
      .run_chains = [](const Chains<float>& job) { ChainRoutines<S, float>::run(job); },
      .convolve = RecurrentRoutines<S>::convolve,
      .delta_rule = RecurrentRoutines<S>::delta_rule,
      .gradients = RowGradientRoutines<S>::table(),
      .digest = DigestRoutine<S>::digest,
      .weights = {{Floats::template multiply<float>},
                  {Floats::template multiply<Half>, Floats::template unpack<Half>},
                  {Floats::template multiply<BFloat>, Floats::template unpack<BFloat>},
                  QuantisedMatmulRoutines<S, Blocks>::table()...,
                  SlicedMatmulRoutines<S>::table()},
      .attention_f32 = AttentionRoutine<S, float>::table(),
      .attention_f16 = AttentionRoutine<S, Half>::table(),
  };
}

}  // namespace lockstep::cpu
