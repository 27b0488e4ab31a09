// Seeded inputs for op cases, the same bits on every machine.
#pragma once

#include <string>
#include <vector>

#include "engine/math/random.h"
#include "engine/tensor/tensor.h"

namespace lockstep {

enum class Pattern : uint8_t {
  kNormal,
  kIllConditioned,  ///< Neighbours of widely varying size that nearly cancel.
  kOutliers,        ///< One value in a hundred is about 1e5, past the range of F16.
  kSameSign,        ///< Far from zero, so that errors add up and a variance cancels.
  kSmall,           ///< Rows whose mean square lies on both sides of a norm's epsilon.
  kZeros,           ///< Rows and blocks of zeros of either sign, and blocks near 1e-8.
  kSubnormals,
  kExtremes,   ///< Every quant at the end of its range, -128 included.
  kNonFinite,  ///< One infinity or NaN in every third row.
};

/// In the order of the enumeration.
std::vector<std::string> pattern_names();

class Inputs {
 public:
  Inputs(Pattern pattern, int64_t tokens, math::Random random)
      : pattern_(pattern), tokens_(tokens), random_(random) {}

  int64_t tokens() const { return tokens_; }
  math::Random& random() { return random_; }

  /// F32 values in the case's pattern.
  Tensor activations(const Shape& shape);
  /// F32 values that are normal whatever the pattern.
  Tensor normal(const Shape& shape);
  /// A matrix with a variance of 1 / width that brings out the case's pattern.
  Tensor weights(DType dtype, const Shape& shape);
  /// 0 to count - 1 in a random order.
  std::vector<int32_t> permutation(int64_t count);

 private:
  void shape_row(std::span<float> row, int64_t index);
  /// 2^n for n drawn from [lowest, highest].
  float power_of_two(int lowest, int highest);

  Pattern pattern_;
  int64_t tokens_;
  math::Random random_;
};

/// An I32 tensor; a vector unless a shape is given.
Tensor indices(const std::vector<int32_t>& values, const Shape& shape = {});

/// A value is held as input, as results, and in float64 with its bounds.
inline constexpr double kBytesPerResult = 64;

/// Throws Unavailable for a shape too large to be checked in this machine's memory.
void check_size(const Shape& shape, double bytes_per_value = kBytesPerResult);

}  // namespace lockstep
