// The precision classes of a kernel that declares nothing, as those of another engine do not.
#pragma once

#include <functional>
#include <string_view>

#include "reference/oracle/truth.h"

namespace lockstep::oracle {

enum class Precision : uint8_t {
  kF32,
  kInt8,  ///< Activations in blocks of 32, with an F16 scale.
  kInt8F32Scale,
  kInt8Blocks256,
  kTf32,
  kF16,
  kBf16,
  kF16Sums,  ///< Its worst case allows almost anything, so only its RMS score can be checked.
};

std::string_view name_of(Precision precision);
/// The class of a kernel that does declare its downcast.
Precision precision_of(Downcast downcast);

struct PrecisionClass {
  Precision precision;
  std::function<Truth()> truth;
};

/// Their functions refer to the arrays that they were made from.
struct PrecisionClasses {
  std::vector<PrecisionClass> known;  ///< The finest first; the very first rounds no operand.
  /// Half a step of the coarsest class that such a kernel could have. Only a bug lies outside it.
  std::function<Truth()> envelope;
};

/// Matmuls, attention, the norms and softmax have them.
bool has_precision_classes(const Op& op);

/// A matmul may have sums in F16 if its weights are F16, or if `f16_outputs` says that every output
/// is an F16 number.
PrecisionClasses precision_classes(const Op& op, const Request& inputs, bool f16_outputs);

}  // namespace lockstep::oracle
