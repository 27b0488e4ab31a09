#include "reference/oracle/array.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "engine/base/error.h"
#include "reference/oracle/blocks.h"

namespace lockstep::oracle {
namespace {

template <typename Word>
Word read(const std::byte* bytes) {
  Word word{};
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

/// Every value of a 16-bit format, from its definition.
std::vector<double> tabulate(int exponent_bits) {
  const int fraction_bits = 15 - exponent_bits;
  const int top = (1 << exponent_bits) - 1;
  std::vector<double> table(65536);
  for (int bits = 0; bits < 32768; ++bits) {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits - (exponent << fraction_bits);
    const int significand = fraction + (exponent == 0 ? 0 : 1 << fraction_bits);
    const double finite = std::ldexp(significand, std::max(exponent, 1) - top / 2 - fraction_bits);
    const double special = fraction == 0 ? HUGE_VAL : std::nan("");
    table[bits] = exponent == top ? special : finite;
    table[bits + 32768] = -table[bits];
  }
  return table;
}

}  // namespace

const std::vector<double>& all_halves() {
  static const std::vector<double> kValues = tabulate(5);
  return kValues;
}

Array decode(const TensorType& type, std::span<const std::byte> bytes) {
  LOCKSTEP_ASSERT(std::ssize(bytes) == type.bytes());
  const std::byte* data = bytes.data();
  const auto build = [&](const auto& value_at) {
    Array array{type, std::vector<double>(type.shape.elements())};
    for (int64_t i = 0; i < std::ssize(array.values); ++i) {
      array.values[i] = value_at(i);
    }
    return array;
  };
  const auto look_up = [&](const std::vector<double>& table) {
    return build([&](int64_t i) { return table[read<uint16_t>(data + 2 * i)]; });
  };
  switch (type.dtype) {
    case DType::kF32:
      return build([&](int64_t i) { return read<float>(data + 4 * i); });
    case DType::kF16:
      return look_up(all_halves());
    case DType::kBf16: {
      static const std::vector<double> kValues = tabulate(8);
      return look_up(kValues);
    }
    case DType::kI32:
      return build([&](int64_t i) { return read<int32_t>(data + 4 * i); });
    default:
      return decode_blocks(type, data);
  }
}

Array broadcast(const Array& array, const Shape& target) {
  Array result{{array.type.dtype, target}, std::vector<double>(target.elements())};
  const int missing = target.rank() - array.shape().rank();
  const int64_t width = target.width();
  for (int64_t first = 0; first < std::ssize(result.values); first += width) {
    int64_t rest = first;
    int64_t source = 0;
    int64_t step = 1;
    for (int axis = array.shape().rank() - 1; axis >= 0; --axis) {
      source += array.shape()[axis] == 1 ? 0 : rest % target[axis + missing] * step;
      rest /= target[axis + missing];
      step *= array.shape()[axis];
    }
    if (array.width() == 1) {
      std::fill_n(&result.values[first], width, array.values[source]);
    } else {
      std::copy_n(&array.values[source], width, &result.values[first]);
    }
  }
  return result;
}

double round_to_f32(double value) {
  return round_to_format(value, 24, 127);
}

/// Adding a number whose last place is the format's step rounds to that step.
double round_to_format(double value, int digits, int max_exponent) {
  constexpr int kBias = 1023;
  constexpr int kFractionBits = 52;
  const auto exponent_of = [](double x) {
    return static_cast<int>(std::bit_cast<uint64_t>(std::abs(x)) >> kFractionBits) - kBias;
  };
  if (exponent_of(value) > max_exponent) {
    return value * HUGE_VAL;
  }
  const int step = std::max(exponent_of(value), 1 - max_exponent) - (digits - 1);
  const auto large =
      std::bit_cast<double>(static_cast<uint64_t>(step + kFractionBits + kBias) << kFractionBits);
  const double rounded = (std::abs(value) + large) - large;
  return std::copysign(exponent_of(rounded) > max_exponent ? HUGE_VAL : rounded, value);
}

}  // namespace lockstep::oracle
