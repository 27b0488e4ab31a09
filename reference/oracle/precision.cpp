#include "reference/oracle/precision.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "reference/oracle/array.h"

namespace lockstep::oracle {

std::string_view name_of(Precision precision) {
  constexpr std::array<std::string_view, 15> kNames = {"f32",
                                                       "int16/256",
                                                       "f16 activations",
                                                       "tf32",
                                                       "f16",
                                                       "f16 with f16 sums",
                                                       "truncated tf32",
                                                       "bf16 activations",
                                                       "bf16",
                                                       "int8/32 with an f32 scale",
                                                       "int8/32",
                                                       "int8/64",
                                                       "int8/256",
                                                       "int8/32 with unrounded sums",
                                                       "int8 by token"};
  return kNames[static_cast<size_t>(precision)];
}

Precision precision_of(Downcast downcast) {
  switch (downcast) {
    case Downcast::kNone:
      return Precision::kF32;
    case Downcast::kInt8Activations:
      return Precision::kInt8F32Scale;
    case Downcast::kInt16Activations:
      return Precision::kInt16;
    case Downcast::kTf32:
      return Precision::kTf32;
    case Downcast::kF16:
      return Precision::kF16;
    case Downcast::kBf16:
      return Precision::kBf16;
  }
  assertion_failed("the downcast is known", __FILE__, __LINE__);
}

Precision storage_of(std::span<const float> values) {
  const auto all_fit = [&](int digits, int max_exponent) {
    return std::ranges::all_of(values, [&](double value) {
      return round_to_format(value, digits, max_exponent) == value;
    });
  };
  if (all_fit(8, 127)) {
    return Precision::kBf16;
  }
  return all_fit(11, 15) ? Precision::kF16 : Precision::kF32;
}

}  // namespace lockstep::oracle
