// The steps by which a kernel may declare that it narrows its inputs, and what they do to a sum.
#pragma once

#include <optional>

#include "engine/runtime/narrowing.h"
#include "reference/oracle/array.h"

namespace lockstep::oracle {

/// A float format with fewer bits than float32, whose products tensor cores may sum.
struct NarrowFormat {
  int digits;
  int max_exponent;

  /// The relative error of rounding to it, and the absolute error near zero.
  double unit() const;
  double underflow() const;
};

std::optional<NarrowFormat> format_of(Narrowing narrowing);

/// The activations of a product, or under a NarrowFormat either operand, as a kernel that declares
/// `narrowing` sees them.
Array narrow_values(Array x, Narrowing narrowing);

/// The errors of a sum of products, under the arithmetic that goes with a narrowing.
struct SumErrors {
  SumErrors(double terms, Narrowing narrowing);

  double worst;      ///< Times the sum of the terms' magnitudes.
  double variance;   ///< Times sum(t^2) + y^2, it is the square of the RMS unit, in roundings.
  double underflow;  ///< Absolute.
};

}  // namespace lockstep::oracle
