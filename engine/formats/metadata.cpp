#include "engine/formats/metadata.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/gguf_values.h"

namespace lockstep {
namespace {

[[noreturn]] void refuse_kind(std::string_view key, std::string_view expected,
                              const MetadataValue& value) {
  refuse("{}: expected {}, got {}", printable(key), expected, type_name(value));
}

template <typename Value>
const Value* find_exactly(const Metadata::Entries& entries, std::string_view key,
                          std::string_view expected) {
  const auto entry = entries.find(key);
  if (entry == entries.end()) {
    return nullptr;
  }
  const Value* value = std::get_if<Value>(&entry->second);
  if (value == nullptr) {
    refuse_kind(key, expected, entry->second);
  }
  return value;
}

/// Nothing unless `value` is an array of integers.
std::optional<int32_t> repeated_integer(std::string_view key, const MetadataValue& value) {
  const std::optional<std::vector<int32_t>> elements = int32_elements(value);
  if (!elements || elements->empty()) {
    return std::nullopt;
  }
  if (std::ranges::count(*elements, elements->front()) != std::ssize(*elements)) {
    refuse("{}: expected an integer, got an array whose values differ", printable(key));
  }
  return elements->front();
}

template <typename Value>
constexpr bool kIsNumber = std::is_arithmetic_v<Value> && !std::is_same_v<Value, bool>;

}  // namespace

std::optional<bool> Metadata::flag(std::string_view key) const {
  const auto* value = find_exactly<bool>(entries_, key, "true or false");
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

std::optional<int64_t> Metadata::integer(std::string_view key) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) {
    return std::nullopt;
  }
  if (const std::optional<int32_t> repeated = repeated_integer(key, entry->second)) {
    return *repeated;
  }
  const auto widened = [&]<typename Value>(const Value& value) -> int64_t {
    if constexpr (kIsNumber<Value> && std::is_integral_v<Value>) {
      if (!std::in_range<int64_t>(value)) {
        refuse("{}: {} is too large", printable(key), value);
      }
      return static_cast<int64_t>(value);
    } else {
      refuse_kind(key, "an integer", entry->second);
    }
  };
  return std::visit(widened, entry->second);
}

std::optional<double> Metadata::real(std::string_view key) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) {
    return std::nullopt;
  }
  if (const std::optional<int32_t> repeated = repeated_integer(key, entry->second)) {
    return *repeated;
  }
  const auto widened = [&]<typename Value>(const Value& value) -> double {
    if constexpr (kIsNumber<Value>) {
      return static_cast<double>(value);
    } else {
      refuse_kind(key, "a number", entry->second);
    }
  };
  return std::visit(widened, entry->second);
}

std::optional<std::string> Metadata::text(std::string_view key) const {
  const auto* value = find_exactly<std::string>(entries_, key, "a string");
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

const std::vector<std::string>* Metadata::texts(std::string_view key) const {
  return find_exactly<std::vector<std::string>>(entries_, key, "an array of string");
}

const std::vector<int32_t>* Metadata::integers(std::string_view key) const {
  return find_exactly<std::vector<int32_t>>(entries_, key, "an array of int32");
}

const std::vector<float>* Metadata::reals(std::string_view key) const {
  return find_exactly<std::vector<float>>(entries_, key, "an array of float32");
}

}  // namespace lockstep
