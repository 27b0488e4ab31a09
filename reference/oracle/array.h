// The oracle's tensors: contiguous float64, decoded by its own reading of the formats.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/tensor/shape.h"

namespace lockstep::oracle {

struct Array {
  TensorType type;  ///< The dtype is the one that the values were stored in.
  std::vector<double> values;
  /// In a format with offsets, the part of each value that is its offset. Else empty.
  std::vector<double> offsets;
  /// In a format whose integers are stored with a bias, the value of a stored zero in each block.
  std::vector<double> minima;
  /// In Q16, and in activations that are rounded for it, the part of each value that is its low
  /// slice.
  std::vector<double> low_slices;

  const Shape& shape() const { return type.shape; }
  int64_t width() const { return type.shape.width(); }
  int64_t rows() const { return type.shape.rows(); }
  const double* row(int64_t index) const { return values.data() + index * width(); }
  int64_t index(int64_t at) const { return static_cast<int64_t>(values[at]); }
};

/// From contiguous bytes in GGUF's layout.
Array decode(const TensorType& type, std::span<const std::byte> bytes);

/// `array` repeated to fill `target`.
Array broadcast(const Array& array, const Shape& target);

/// The nearest number of a binary format with `digits` significant bits, whose smallest and largest
/// normal exponents are 1 - `max_exponent` and `max_exponent`.
double round_to_format(double value, int digits, int max_exponent);
double round_to_f32(double value);

}  // namespace lockstep::oracle
