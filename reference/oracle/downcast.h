// The downcasts that a kernel may declare for its inputs, and what they do to the error of a sum.
#pragma once

#include <optional>

#include "engine/runtime/downcast.h"
#include "reference/oracle/array.h"

namespace lockstep::oracle {

/// A float format with fewer bits than float32, whose products tensor cores may sum.
struct DowncastFormat {
  int digits;
  int max_exponent;

  /// The relative error of rounding to it, and the absolute error near zero.
  double unit() const;
  double underflow() const;
};

std::optional<DowncastFormat> format_of(Downcast downcast);

/// The activations of a matmul, or under a DowncastFormat either operand, as a kernel that declares
/// `downcast` sees them.
Array downcast_values(Array x, Downcast downcast);

/// The errors of a sum of products, under the arithmetic that goes with a downcast.
struct SumErrors {
  SumErrors(double terms, Downcast downcast);

  double worst;      ///< Times the sum of the terms' magnitudes.
  double variance;   ///< Times sum(t^2) + y^2, it is the square of the RMS unit, in roundings.
  double underflow;  ///< Absolute.
};

}  // namespace lockstep::oracle
