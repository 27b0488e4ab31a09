// Writes JSON text with its keys in the order given, and line breaks where they help a diff.
#pragma once

#include <cmath>
#include <concepts>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/strings.h"
#include "harness/support/json_value.h"

namespace lockstep {

/// Text that is JSON already.
struct RawJson {
  std::string text;
};

inline std::string to_json(const RawJson& raw) {
  return raw.text;
}

inline std::string to_json(std::string_view text) {
  return json_quote(text);
}

template <std::integral Integer>
std::string to_json(Integer value) {
  return fmt::format("{}", value);
}

inline std::string to_json(double value) {
  if (value == 0 && std::signbit(value)) {
    return "-0.0";
  }
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

template <typename Element>
std::string to_json(const std::vector<Element>& elements);

template <typename Value>
std::string to_json(const std::map<std::string, Value>& entries);

/// `items` between brackets: on one line, or with `indent` one to a line.
inline std::string enclose(char open, const std::vector<std::string>& items, char close,
                           std::optional<size_t> indent) {
  if (!indent || items.empty()) {
    return fmt::format("{}{}{}", open, join(items), close);
  }
  const std::string line = fmt::format("\n{:{}}", "", *indent);
  return fmt::format("{0}{1}  {2}{1}{3}", open, line, join(items, "," + line + "  "), close);
}

class JsonObject {
 public:
  template <typename Value>
  JsonObject& add(std::string_view key, const Value& value) {
    members_.push_back(fmt::format("{}: {}", json_quote(key), to_json(value)));
    return *this;
  }

  template <typename Value>
  JsonObject& add(std::string_view key, const std::optional<Value>& value) {
    return value ? add(key, *value) : *this;
  }

  /// On one line; or, for an object that stands `indent` columns in, a line for each member.
  std::string text(std::optional<size_t> indent = {}) const {
    return enclose('{', members_, '}', indent);
  }

 private:
  std::vector<std::string> members_;
};

inline std::string to_json(const JsonObject& object) {
  return object.text();
}

template <typename Element>
std::string json_list(const std::vector<Element>& elements, std::optional<size_t> indent) {
  std::vector<std::string> items;
  items.reserve(elements.size());
  for (const Element& element : elements) {
    items.push_back(to_json(element));
  }
  return enclose('[', items, ']', indent);
}

template <typename Element>
std::string to_json(const std::vector<Element>& elements) {
  return json_list(elements, {});
}

template <typename Value>
std::string json_map(const std::map<std::string, Value>& entries, std::optional<size_t> indent) {
  JsonObject object;
  for (const auto& [key, value] : entries) {
    object.add(key, value);
  }
  return object.text(indent);
}

template <typename Value>
std::string to_json(const std::map<std::string, Value>& entries) {
  return json_map(entries, {});
}

}  // namespace lockstep
