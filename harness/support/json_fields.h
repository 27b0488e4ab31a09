// Reads and writes a struct from one list of its fields:
//
//   template <typename Visit>
//   void fields(Visit& visit, Point& point) { visit("x", point.x); visit("y", point.y); }
//
// An empty optional is left out. Keys that the list lacks are ignored.
#pragma once

#include "harness/support/json_text.h"

namespace lockstep {

class FieldWriter {
 public:
  template <typename Value>
  void operator()(const char* key, const Value& value) {
    object_.add(key, value);
  }

  /// The fields of `part`, if there is one, beside its owner's. `marker` is one of their keys.
  template <typename Part>
  void flatten(const char* /*marker*/, std::optional<Part>& part) {
    if (part) {
      fields(*this, *part);
    }
  }

  const JsonObject& object() const { return object_; }

 private:
  JsonObject object_;
};

template <typename Struct>
concept HasFields = requires(FieldWriter& writer, Struct& value) {
  fields(writer, value);
};

template <HasFields Struct>
JsonObject json_object(const Struct& value) {
  FieldWriter writer;
  fields(writer, const_cast<Struct&>(value));  // One list serves both ways; a writer only reads.
  return writer.object();
}

template <HasFields Struct>
std::string to_json(const Struct& value) {
  return json_object(value).text();
}

inline void from_json(const JsonValue& json, std::string& value) {
  value = json.text();
}

inline void from_json(const JsonValue& json, bool& value) {
  value = json.flag();
}

inline void from_json(const JsonValue& json, int64_t& value) {
  value = json.integer();
}

inline void from_json(const JsonValue& json, double& value) {
  value = json.real();
}

template <typename Element>
void from_json(const JsonValue& json, std::vector<Element>& elements) {
  for (const JsonValue& element : json.list()) {
    from_json(element, elements.emplace_back());
  }
}

template <typename Value>
void from_json(const JsonValue& json, std::map<std::string, Value>& entries) {
  for (const std::string& key : json.keys()) {
    from_json(json[key], entries[key]);
  }
}

class FieldReader {
 public:
  explicit FieldReader(const JsonValue& json) : json_(json) {}

  template <typename Value>
  void operator()(const char* key, Value& value) {
    from_json(json_[key], value);
  }

  template <typename Value>
  void operator()(const char* key, std::optional<Value>& value) {
    if (const std::optional<JsonValue> found = json_.find(key)) {
      value = Value{};
      from_json(*found, *value);
    }
  }

  template <typename Part>
  void flatten(const char* marker, std::optional<Part>& part) {
    if (json_.find(marker)) {
      part = Part{};
      fields(*this, *part);
    }
  }

 private:
  const JsonValue& json_;
};

template <HasFields Struct>
void from_json(const JsonValue& json, Struct& value) {
  FieldReader reader(json);
  fields(reader, value);
}

}  // namespace lockstep
