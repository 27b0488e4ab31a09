// The precision classes of a kernel that declares nothing, as those of another engine do not.
#pragma once

#include <functional>
#include <string_view>

#include "reference/oracle/precision.h"
#include "reference/oracle/truth.h"

namespace lockstep::oracle {

struct PrecisionClass {
  Precision precision;
  std::function<Truth()> truth;
  bool by_rms_alone = false;  ///< Sums in F16 have no useful worst case.
};

/// Their functions refer to the arrays that they were made from.
struct PrecisionClasses {
  std::vector<PrecisionClass> known;  ///< The finest first; the very first rounds no operand.
  /// Half a step of the coarsest class that such a kernel could have. Only a bug lies outside it.
  std::function<Truth()> envelope;
};

struct OutputFacts {
  /// The format that the output's values have. A matmul may have sums in F16 if that is F16, or if
  /// its weights are.
  Precision stored = Precision::kF32;
  double angle_error = 0;           ///< Of RoPE: what float32 may make of its angles.
  bool has_quantised_keys = false;  ///< Of attention, whose queries may then be quantised too.
};

/// All ops have them but those that only move values, which must do so exactly.
bool has_precision_classes(const Op& op);

PrecisionClasses precision_classes(const Op& op, const Request& inputs, const OutputFacts& facts);

}  // namespace lockstep::oracle
