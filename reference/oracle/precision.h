// The precisions in which engines compute.
#pragma once

#include <span>
#include <string_view>

#include "engine/runtime/downcast.h"

namespace lockstep::oracle {

/// From the finest to the coarsest, by their usual error.
enum class Precision : uint8_t {
  kF32,
  kInt16,           ///< Activations in chunks of 256, for Q16.
  kF16Activations,  ///< The weights stay as they are.
  kTf32,
  kF16,
  kF16Sums,        ///< Its worst case allows almost anything, so only its RMS score can be checked.
  kTf32Truncated,  ///< As a tensor core reads float32 that nobody has rounded.
  kBf16Activations,
  kBf16,
  kInt8F32Scale,
  kInt8,  ///< Activations in blocks of 32, with an F16 scale.
  kInt8Blocks64,
  kInt8Blocks256,
  /// As kInt8, but the weights' offsets meet the sum of a block as it was before rounding.
  kInt8UnroundedSums,
  kInt8Rows,  ///< One scale for all of a token.
};

std::string_view name_of(Precision precision);

inline bool is_int8(Precision precision) {
  return precision >= Precision::kInt8F32Scale;
}

/// Of two quantised caches, where zero stands for one that is not.
inline int32_t fewer_bits(int32_t a, int32_t b) {
  return a == 0 || (b > 0 && b < a) ? b : a;
}

/// The class of a kernel that declares its downcast.
Precision precision_of(Downcast downcast);

/// kBf16 or kF16 if all the values are numbers of that format, and else kF32.
Precision storage_of(std::span<const float> values);

}  // namespace lockstep::oracle
