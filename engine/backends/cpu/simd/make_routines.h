// The table of routines for one instruction set's layer.
#pragma once

#include "engine/backends/cpu/simd/attention.h"
#include "engine/backends/cpu/simd/digest.h"
#include "engine/backends/cpu/simd/float_product.h"
#include "engine/backends/cpu/simd/quantised_product.h"
#include "engine/backends/cpu/simd/rows.h"

namespace lockstep::cpu {

template <typename S>
constexpr Routines make_routines(const char* isa) noexcept {
  using Rows = RowRoutines<S>;
  using Floats = FloatProductRoutines<S>;
  using Blocks = QuantisedProductRoutines<S>;
  return {
      .isa = isa,
      .quantised_tile = S::kTileTokens,
      .float_tile = ChainRoutines<S, float>::kMaxRows,
      .add = Rows::add,
      .mul = Rows::mul,
      .silu = Rows::silu,
      .gelu = Rows::gelu,
      .rms_norm = Rows::template norm<false>,
      .layer_norm = Rows::template norm<true>,
      .softmax = Rows::softmax,
      .rotate_adjacent = Rows::template rotate<true>,
      .rotate_half_split = Rows::template rotate<false>,
      .to_halves = Rows::template convert<float, Half>,
      .from_halves = Rows::template convert<Half, float>,
      .quantise = Blocks::quantise,
      .digest = DigestRoutine<S>::digest,
      .f32 = {Floats::template multiply<float>, nullptr},
      .f16 = {Floats::template multiply<Half>, Floats::template unpack<Half>},
      .bf16 = {Floats::template multiply<BFloat>, Floats::template unpack<BFloat>},
      .q8 = {Blocks::template multiply<BlockQ8>, Blocks::template unpack<BlockQ8>},
      .q4 = {Blocks::template multiply<BlockQ4>, Blocks::template unpack<BlockQ4>},
      .attend_f32 = AttentionRoutine<S, float>::attend,
      .attend_f16 = AttentionRoutine<S, Half>::attend,
  };
}

}  // namespace lockstep::cpu
