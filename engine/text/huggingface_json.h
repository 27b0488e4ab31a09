// A place in one of Hugging Face's JSON files, which names itself when its value is wrong.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace lockstep {

/// A view: the document must outlive it. Every InputError begins with the file and the path, as in
/// "tokenizer.json: added_tokens[2].id". As in Python, a missing value is the same as null.
class JsonField {
 public:
  JsonField(const nlohmann::json& document, const std::string& file)
      : value_(&document), place_(file + ":") {}

  /// A member of an object. Null has every member, and each is null.
  JsonField operator[](std::string_view key) const;

  bool is_null() const;
  bool is_text() const;
  bool is_array() const;

  const std::string& text() const;
  bool flag(bool if_null = false) const;
  int64_t integer() const;

  /// Null has no elements and no members.
  void for_each_element(const std::function<void(const JsonField&)>& action) const;
  void for_each_member(
      const std::function<void(const std::string&, const JsonField&)>& action) const;

  /// Refuses a value other than null, false, zero and the empty string.
  void require_unset() const;

  [[noreturn]] void reject(std::string_view cause) const;
  /// For a legal value that we do not reproduce. The message gives its "type", or else the value.
  [[noreturn]] void reject_unsupported() const;

 private:
  JsonField(const nlohmann::json* value, std::string place)
      : value_(value), place_(std::move(place)) {}

  JsonField member(const nlohmann::json& value, std::string_view key) const;
  void expect(bool holds, std::string_view expected) const;

  const nlohmann::json* value_;
  std::string place_;
};

}  // namespace lockstep
