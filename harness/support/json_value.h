// A value in a JSON file that knows where it stands, so that each complaint can say so:
// `cases/mine.json: cases[2].batch: expected a positive integer, got "eight"`.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "engine/base/error.h"

namespace lockstep {

class JsonValue {
 public:
  static JsonValue read(const std::string& file);
  /// `name` stands for the file in messages.
  static JsonValue parse(const std::string& text, const std::string& name);

  /// "cases/mine.json: cases[2]".
  std::string place() const;

  /// Calls `action`, and puts this value's place in front of any InputError.
  template <typename Action>
  decltype(auto) blame(Action&& action) const {
    return with_context(place(), std::forward<Action>(action));
  }

  [[noreturn]] void refuse_as(std::string_view expected) const;

  bool is_list() const;
  std::vector<JsonValue> list() const;
  /// The elements of a list, or else this value alone.
  std::vector<JsonValue> one_or_more() const;

  std::vector<std::string> keys() const;
  /// Refuses any other key, with the nearest one.
  void allow_only(const std::vector<std::string>& known) const;
  std::optional<JsonValue> find(const std::string& key) const;
  JsonValue operator[](const std::string& key) const;

  std::string text() const;
  bool flag() const;
  int64_t integer() const;
  /// Null, which stands for any number that is not finite, reads as infinity.
  double real() const;
  /// A string as it is, a number as it would be typed, a boolean as "on" or "off".
  std::string word() const;

  /// As JSON text, on one line.
  std::string dump() const;

  /// Refuses a file whose "format" is not `supported`.
  void expect_format(int64_t supported) const;

 private:
  JsonValue(std::shared_ptr<const nlohmann::json> value, std::string file, std::string path);
  JsonValue child(const nlohmann::json& value, const std::string& step) const;

  std::shared_ptr<const nlohmann::json> value_;  ///< Keeps the whole document alive.
  std::string file_;
  std::string path_;
};

/// `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string json_quote(std::string_view text);

/// `text` with those bytes replaced, and no more.
std::string valid_utf8(std::string_view text);

}  // namespace lockstep
