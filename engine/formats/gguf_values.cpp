#include "engine/formats/gguf_values.h"

#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

#include "engine/base/error.h"
#include "engine/formats/header_reader.h"

namespace lockstep {
namespace {

constexpr int kDeepestArray = 16;

/// Numbered as in the file, where each takes 32 bits.
enum class ValueType : uint8_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64,
};

struct ValueTypeInfo {
  std::string_view name;
  int64_t least_bytes;  ///< All of the bytes, except for a string or an array.
};

constexpr std::array<ValueTypeInfo, 13> kValueTypes = {{
    {"uint8", 1},
    {"int8", 1},
    {"uint16", 2},
    {"int16", 2},
    {"uint32", 4},
    {"int32", 4},
    {"float32", 4},
    {"bool", 1},
    {"string", 8},
    {"array", 12},
    {"uint64", 8},
    {"int64", 8},
    {"float64", 8},
}};

/// The type of each alternative of MetadataValue, in its order; for a vector, of the elements.
constexpr std::array kTypeOfAlternative = {
    ValueType::kBool,   ValueType::kUint8,   ValueType::kInt8,    ValueType::kUint16,
    ValueType::kInt16,  ValueType::kUint32,  ValueType::kInt32,   ValueType::kUint64,
    ValueType::kInt64,  ValueType::kFloat32, ValueType::kFloat64, ValueType::kString,
    ValueType::kString, ValueType::kInt32,   ValueType::kFloat32, ValueType::kArray};
static_assert(kTypeOfAlternative.size() == std::variant_size_v<MetadataValue>);

template <typename Value>
constexpr bool kIsVector = false;
template <typename Element>
constexpr bool kIsVector<std::vector<Element>> = true;

constexpr uint32_t id_of(ValueType type) {
  return static_cast<uint32_t>(type);
}

ValueType read_type(HeaderReader& reader) {
  const auto id = reader.read<uint32_t>();
  if (id >= kValueTypes.size()) {
    refuse("unknown value type {}", id);
  }
  return static_cast<ValueType>(id);
}

int64_t read_length(HeaderReader& reader, ValueType element) {
  return reader.read_count("array elements", kValueTypes[id_of(element)].least_bytes);
}

bool read_bool(HeaderReader& reader) {
  const auto byte = reader.read<uint8_t>();
  if (byte > 1) {
    refuse("a bool must be 0 or 1, got {}", byte);
  }
  return byte == 1;
}

template <typename Element>
std::vector<Element> read_elements(HeaderReader& reader, int64_t count) {
  std::vector<Element> elements(count);
  for (Element& element : elements) {
    if constexpr (std::is_same_v<Element, std::string>) {
      element = reader.read_string();
    } else {
      element = reader.read<Element>();
    }
  }
  return elements;
}

void skip_elements(HeaderReader& reader, ValueType element, int64_t count, int depth) {
  if (depth > kDeepestArray) {
    refuse("arrays are nested deeper than the limit of {}", kDeepestArray);
  }
  if (element == ValueType::kArray) {
    for (int64_t i = 0; i < count; ++i) {
      const ValueType inner = read_type(reader);
      skip_elements(reader, inner, read_length(reader, inner), depth + 1);
    }
  } else if (element == ValueType::kString) {
    for (int64_t i = 0; i < count; ++i) {
      reader.skip(reader.read_count("bytes of text", 1));
    }
  } else {
    reader.skip(count * kValueTypes[id_of(element)].least_bytes);
  }
}

MetadataValue read_array(HeaderReader& reader) {
  const int64_t start = reader.position();
  const ValueType element = read_type(reader);
  const int64_t count = read_length(reader, element);
  switch (element) {
    case ValueType::kString:
      return read_elements<std::string>(reader, count);
    case ValueType::kInt32:
      return read_elements<int32_t>(reader, count);
    case ValueType::kFloat32:
      return read_elements<float>(reader, count);
    default:
      skip_elements(reader, element, count, 1);
      return OpaqueValue{id_of(ValueType::kArray), reader.bytes_since(start)};
  }
}

/// What precedes the elements of an array: their type and their count.
constexpr size_t kArrayPrefixBytes = 12;

std::optional<uint32_t> element_type(const OpaqueValue& value) {
  if (value.gguf_type != id_of(ValueType::kArray) || value.bytes.size() < kArrayPrefixBytes) {
    return std::nullopt;
  }
  uint32_t id = 0;
  std::memcpy(&id, value.bytes.data(), sizeof(id));
  return id;
}

template <typename Element>
std::optional<std::vector<int32_t>> narrowed_elements(const OpaqueValue& array) {
  std::vector<int32_t> integers;
  for (size_t at = kArrayPrefixBytes; at + sizeof(Element) <= array.bytes.size();
       at += sizeof(Element)) {
    Element element = 0;
    std::memcpy(&element, &array.bytes[at], sizeof(Element));
    if (!std::in_range<int32_t>(element)) {
      return std::nullopt;
    }
    integers.push_back(static_cast<int32_t>(element));
  }
  return integers;
}

template <typename Scalar>
void append_scalar(std::string& bytes, const Scalar& scalar) {
  if constexpr (std::is_same_v<Scalar, std::string>) {
    append_string(bytes, scalar);
  } else {
    append_number(bytes, scalar);
  }
}

}  // namespace

MetadataValue read_value(HeaderReader& reader) {
  switch (read_type(reader)) {
    case ValueType::kUint8:
      return reader.read<uint8_t>();
    case ValueType::kInt8:
      return reader.read<int8_t>();
    case ValueType::kUint16:
      return reader.read<uint16_t>();
    case ValueType::kInt16:
      return reader.read<int16_t>();
    case ValueType::kUint32:
      return reader.read<uint32_t>();
    case ValueType::kInt32:
      return reader.read<int32_t>();
    case ValueType::kUint64:
      return reader.read<uint64_t>();
    case ValueType::kInt64:
      return reader.read<int64_t>();
    case ValueType::kFloat32:
      return reader.read<float>();
    case ValueType::kFloat64:
      return reader.read<double>();
    case ValueType::kBool:
      return read_bool(reader);
    case ValueType::kString:
      return reader.read_string();
    case ValueType::kArray:
      break;
  }
  return read_array(reader);
}

std::optional<std::vector<int32_t>> int32_elements(const MetadataValue& value) {
  if (const auto* integers = std::get_if<std::vector<int32_t>>(&value)) {
    return *integers;
  }
  const auto* opaque = std::get_if<OpaqueValue>(&value);
  const std::optional<uint32_t> type = opaque != nullptr ? element_type(*opaque) : std::nullopt;
  if (!type) {
    return std::nullopt;
  }
  switch (static_cast<ValueType>(*type)) {
    case ValueType::kBool:
    case ValueType::kUint8:
      return narrowed_elements<uint8_t>(*opaque);
    case ValueType::kInt8:
      return narrowed_elements<int8_t>(*opaque);
    case ValueType::kUint16:
      return narrowed_elements<uint16_t>(*opaque);
    case ValueType::kInt16:
      return narrowed_elements<int16_t>(*opaque);
    case ValueType::kUint32:
      return narrowed_elements<uint32_t>(*opaque);
    case ValueType::kUint64:
      return narrowed_elements<uint64_t>(*opaque);
    case ValueType::kInt64:
      return narrowed_elements<int64_t>(*opaque);
    default:
      return std::nullopt;
  }
}

void append_string(std::string& bytes, std::string_view text) {
  append_number<uint64_t>(bytes, text.size());
  bytes += text;
}

void append_value(std::string& bytes, const MetadataValue& value) {
  const uint32_t type = id_of(kTypeOfAlternative[value.index()]);
  const auto append = [&]<typename Value>(const Value& held) {
    if constexpr (std::is_same_v<Value, OpaqueValue>) {
      append_number(bytes, held.gguf_type);
      bytes += held.bytes;
    } else if constexpr (kIsVector<Value>) {
      append_number(bytes, id_of(ValueType::kArray));
      append_number(bytes, type);
      append_number<uint64_t>(bytes, held.size());
      for (const auto& element : held) {
        append_scalar(bytes, element);
      }
    } else {
      append_number(bytes, type);
      append_scalar(bytes, held);
    }
  };
  std::visit(append, value);
}

std::string type_name(const MetadataValue& value) {
  uint32_t type = id_of(kTypeOfAlternative[value.index()]);
  bool is_array = std::visit([]<typename Value>(const Value&) { return kIsVector<Value>; }, value);
  if (const auto* opaque = std::get_if<OpaqueValue>(&value)) {
    is_array = element_type(*opaque).has_value();
    type = element_type(*opaque).value_or(opaque->gguf_type);
  }
  const std::string_view name = type < kValueTypes.size() ? kValueTypes[type].name : "unknown";
  return fmt::format("{}{}", is_array ? "an array of " : "", name);
}

}  // namespace lockstep
