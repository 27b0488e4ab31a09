// Writing JSON with its keys in the order given, and reading or writing a struct from one list of
// its fields:
//
//   template <typename Visit>
//   void fields(Visit& visit, Point& point) { visit("x", point.x); visit("y", point.y); }
//
// Write a Json with json_line() or json_file(), never with dump(): hashes and goldens depend on
// their spelling of numbers.
#pragma once

#include <map>

#include <nlohmann/json.hpp>

#include "engine/formats/json.h"
#include "harness/support/names.h"

namespace lockstep {

using Json = nlohmann::ordered_json;

/// On one line. A member that was made from an empty optional is left out, a number that is not
/// finite becomes null, and bytes that are not UTF-8 become U+FFFD.
std::string json_line(const Json& value);

/// The same for a file that is diffed or read by line. The document has one member a line, and so
/// has each container whose path matches one of the `expanded` glob patterns, as in "/cases/0".
std::string json_file(const Json& document, std::vector<const char*> expanded);

/// `text` with U+FFFD in place of bytes that are not UTF-8.
std::string valid_utf8(std::string_view text);

template <typename Value>
Json or_null(bool present, const Value& value) {
  return present ? Json(value) : Json();
}

struct FieldWriter {
  template <typename Value>
  void operator()(const char* key, const Value& value) {
    object[key] = value;
  }

  /// The fields of `part`, if there is one, beside its owner's. `marker` is one of their keys.
  template <typename Part>
  void flatten(const char* /*marker*/, std::optional<Part>& part) {
    if (part) {
      fields(*this, *part);
    }
  }

  Json& object;
};

template <typename Struct>
concept HasFields = requires(FieldWriter& writer, Struct& value) {
  fields(writer, value);
};

template <HasFields Struct>
void to_json(Json& json, const Struct& value) {
  FieldWriter writer{json};
  fields(writer, const_cast<Struct&>(value));  // One list serves both ways; a writer only reads.
}

void read_value(const JsonValue& json, std::string& value);
void read_value(const JsonValue& json, bool& value);
void read_value(const JsonValue& json, int64_t& value);
void read_value(const JsonValue& json, double& value);

/// The place of a string among `names`. Refuses any other value.
size_t read_name(const JsonValue& json, std::span<const std::string_view> names);

template <NamedEnum Enum>
void read_value(const JsonValue& json, Enum& value) {
  value = static_cast<Enum>(read_name(json, names_of(value)));
}

template <typename Element>
void read_value(const JsonValue& json, std::vector<Element>& elements) {
  json.for_each_element([&](const JsonValue& next) { read_value(next, elements.emplace_back()); });
}

template <typename Value>
void read_value(const JsonValue& json, std::map<std::string, Value>& entries) {
  json.for_each_member(
      [&](const std::string& key, const JsonValue& member) { read_value(member, entries[key]); });
}

/// It ignores the keys that it is not asked for.
struct FieldReader {
  template <typename Value>
  void operator()(const char* key, Value& value) {
    read_value(json[key], value);
  }

  template <typename Value>
  void operator()(const char* key, std::optional<Value>& value) {
    if (const std::optional<JsonValue> found = json.find(key)) {
      value = Value{};
      read_value(*found, *value);
    }
  }

  template <typename Part>
  void flatten(const char* marker, std::optional<Part>& part) {
    if (json.find(marker)) {
      part = Part{};
      fields(*this, *part);
    }
  }

  const JsonValue& json;
};

template <HasFields Struct>
void read_value(const JsonValue& json, Struct& value) {
  FieldReader reader{json};
  fields(reader, value);
}

}  // namespace lockstep

template <typename Value>
struct nlohmann::adl_serializer<std::optional<Value>> {
  static void to_json(lockstep::Json& json, const std::optional<Value>& value) {
    json = value ? lockstep::Json(*value) : lockstep::Json(lockstep::Json::value_t::discarded);
  }
};

template <lockstep::NamedEnum Enum>
struct nlohmann::adl_serializer<Enum> {
  static void to_json(lockstep::Json& json, Enum value) { json = lockstep::name_of(value); }
};
