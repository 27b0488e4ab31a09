// Reading JSON files, with messages that name the file and the line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "engine/base/error.h"

namespace lockstep {

/// Bytes of a model's JSON file, or of a case file.
inline constexpr int64_t kLargestJson = int64_t{256} << 20;

/// Objects keep their keys sorted, so that a large one is read in linear-logarithmic time.
/// A UTF-8 byte order mark and comments are allowed; nesting deeper than 64 is refused.
nlohmann::json read_json(const std::filesystem::path& path);

/// What becomes of a key that one object has twice. read_json() keeps the last, as Python does.
enum class RepeatedKeys : uint8_t { kKeepLast, kRefuse };

/// As read_json(), for text that is already in memory. The messages name no file.
nlohmann::json parse_json(std::string_view text, RepeatedKeys repeated_keys);

/// A value in a JSON file that knows its place, so that each InputError can name it:
/// `cases/mine.json: cases[2].batch: expected a positive integer, got "eight"`.
class JsonValue {
 public:
  static JsonValue read(const std::string& file);
  /// `name` stands for the file in messages.
  static JsonValue parse(const std::string& text, const std::string& name);
  /// For Hugging Face's files, which Python reads: a missing file or member is null, every member
  /// of null is null, and the last of two equal keys counts.
  static JsonValue read_lenient(const std::filesystem::path& file);

  /// "cases/mine.json: cases[2]".
  std::string place() const;

  /// Calls `action`, and puts this value's place in front of any InputError.
  template <typename Action>
  decltype(auto) blame(Action&& action) const {
    return with_context(place(), std::forward<Action>(action));
  }

  [[noreturn]] void reject(std::string_view cause) const;
  [[noreturn]] void refuse_as(std::string_view expected) const;
  /// For a legal value that we do not reproduce. The message gives its "type", or else the value.
  [[noreturn]] void reject_unsupported() const;
  /// Refuses a value other than null, false, zero and the empty string.
  void require_unset() const;
  /// Refuses a file whose "format" is not `supported`.
  void expect_format(int64_t supported) const;

  bool is_null() const;
  bool is_text() const;
  bool is_list() const;

  std::vector<JsonValue> list() const;
  /// The elements of a list, or else this value alone.
  std::vector<JsonValue> one_or_more() const;
  void for_each_element(const std::function<void(const JsonValue&)>& action) const;

  std::vector<std::string> keys() const;
  /// Refuses any other key, and suggests the nearest known one.
  void allow_only(const std::vector<std::string>& known) const;
  std::optional<JsonValue> find(std::string_view key) const;
  JsonValue operator[](std::string_view key) const;
  void for_each_member(
      const std::function<void(const std::string&, const JsonValue&)>& action) const;

  /// The string lives as long as any value of its document.
  const std::string& text() const;
  /// Only a lenient document may have null here.
  bool flag(bool if_null = false) const;
  int64_t integer() const;
  /// Null, which stands for any number that is not finite, reads as infinity.
  double real() const;
  /// A string as it is, a number as it would be typed, a boolean as "on" or "off".
  std::string word() const;

  /// As JSON text, on one line.
  std::string dump() const;

 private:
  struct Document;

  JsonValue(std::shared_ptr<const Document> document, const nlohmann::json& value,
            std::string path);
  static JsonValue root_of(Document document);
  JsonValue member(const nlohmann::json& value, std::string_view key) const;
  /// Refuses this value unless it `is_right`, or is a null that its document allows.
  void expect_or_null(bool is_right, std::string_view expected) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace lockstep
