#include "reference/oracle/array.h"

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

double bfloat_at(const std::byte* bytes) {
  static const std::vector<double> kValues = tabulate(8);
  return kValues[read<uint16_t>(bytes)];
}

Array decode_blocks(const TensorType& type, const std::byte* data) {
  const int64_t count = type.shape.elements();
  Array array{type, std::vector<double>(count),
              std::vector<double>(has_offsets(type.dtype) ? count : 0)};
  for (int64_t i = 0; i < count; ++i) {
    const StoredWeight weight = stored_weight(type.dtype, data, i);
    array.values[i] = weight.scaled;
    if (!array.offsets.empty()) {
      array.values[i] += array.offsets[i] = weight.offset;
    }
  }
  return array;
}

}  // namespace

double half_at(const std::byte* bytes) {
  static const std::vector<double> kValues = tabulate(5);
  return kValues[read<uint16_t>(bytes)];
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
  switch (type.dtype) {
    case DType::kF32:
      return build([&](int64_t i) { return read<float>(data + 4 * i); });
    case DType::kF16:
      return build([&](int64_t i) { return half_at(data + 2 * i); });
    case DType::kBf16:
      return build([&](int64_t i) { return bfloat_at(data + 2 * i); });
    case DType::kI32:
      return build([&](int64_t i) { return read<int32_t>(data + 4 * i); });
    default:
      return decode_blocks(type, data);
  }
}

Array broadcast(const Array& array, const Shape& target) {
  Array result{{array.type.dtype, target}, std::vector<double>(target.elements())};
  const int missing = target.rank() - array.shape().rank();
  for (int64_t i = 0; i < std::ssize(result.values); ++i) {
    int64_t rest = i;
    int64_t source = 0;
    int64_t step = 1;
    for (int axis = array.shape().rank() - 1; axis >= 0; --axis) {
      source += array.shape()[axis] == 1 ? 0 : rest % target[axis + missing] * step;
      rest /= target[axis + missing];
      step *= array.shape()[axis];
    }
    result.values[i] = array.values[source];
  }
  return result;
}

double round_to_f32(double value) {
  return round_to_format(value, 24, 127);
}

double round_to_format(double value, int digits, int max_exponent) {
  if (value == 0 || !std::isfinite(value)) {
    return value;
  }
  const int step = std::max(std::ilogb(value), 1 - max_exponent) - (digits - 1);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -step)), step);
  return std::ilogb(rounded) > max_exponent ? std::copysign(HUGE_VAL, value) : rounded;
}

}  // namespace lockstep::oracle
