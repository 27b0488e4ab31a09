#include "engine/text/huggingface_json.h"

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

using Json = nlohmann::json;

std::string shown(const Json& value) {
  return printable(value.dump());
}

}  // namespace

JsonField JsonField::operator[](std::string_view key) const {
  static const Json kNull;
  expect(is_null() || value_->is_object(), "an object");
  const auto found = value_->find(key);
  return member(found != value_->end() ? *found : kNull, key);
}

bool JsonField::is_null() const {
  return value_->is_null();
}

bool JsonField::is_text() const {
  return value_->is_string();
}

bool JsonField::is_array() const {
  return value_->is_array();
}

const std::string& JsonField::text() const {
  expect(is_text(), "a string");
  return value_->get_ref<const std::string&>();
}

bool JsonField::flag(bool if_null) const {
  expect(is_null() || value_->is_boolean(), "true or false");
  return is_null() ? if_null : value_->get<bool>();
}

int64_t JsonField::integer() const {
  expect(value_->is_number_integer(), "an integer");
  return value_->get<int64_t>();
}

void JsonField::for_each_element(const std::function<void(const JsonField&)>& action) const {
  expect(is_null() || is_array(), "an array");
  for (size_t i = 0; i < value_->size(); ++i) {
    action(JsonField(&(*value_)[i], fmt::format("{}[{}]", place_, i)));
  }
}

void JsonField::for_each_member(
    const std::function<void(const std::string&, const JsonField&)>& action) const {
  expect(is_null() || value_->is_object(), "an object");
  for (auto entry = value_->begin(); entry != value_->end(); ++entry) {
    action(entry.key(), member(entry.value(), entry.key()));
  }
}

void JsonField::require_unset() const {
  const bool is_false = value_->is_boolean() && !flag();
  const bool is_zero = value_->is_number() && value_->get<double>() == 0;
  if (!is_null() && !is_false && !is_zero && !(is_text() && text().empty())) {
    reject_unsupported();
  }
}

void JsonField::reject(std::string_view cause) const {
  refuse("{}{} {}", place_, place_.ends_with(':') ? "" : ":", cause);
}

void JsonField::reject_unsupported() const {
  const auto type = value_->find("type");
  reject(shown(type != value_->end() ? *type : *value_) + " is not supported");
}

JsonField JsonField::member(const Json& value, std::string_view key) const {
  return {&value, fmt::format("{}{}{}", place_, place_.ends_with(':') ? ' ' : '.', printable(key))};
}

void JsonField::expect(bool holds, std::string_view expected) const {
  if (!holds) {
    const std::string found =
        value_->is_structured() ? "an " + std::string(value_->type_name()) : shown(*value_);
    reject(fmt::format("expected {}, got {}", expected, is_null() ? "nothing" : found));
  }
}

}  // namespace lockstep
