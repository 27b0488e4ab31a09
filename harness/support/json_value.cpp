#include "harness/support/json_value.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/formats/json.h"

namespace lockstep {

JsonValue::JsonValue(std::shared_ptr<const nlohmann::json> value, std::string file,
                     std::string path)
    : value_(std::move(value)), file_(std::move(file)), path_(std::move(path)) {}

JsonValue JsonValue::read(const std::string& file) {
  return parse(read_file(file), file);
}

JsonValue JsonValue::parse(const std::string& text, const std::string& name) {
  nlohmann::json document =
      with_context(name, [&] { return parse_json(text, RepeatedKeys::kRefuse); });
  return {std::make_shared<const nlohmann::json>(std::move(document)), name, ""};
}

JsonValue JsonValue::child(const nlohmann::json& value, const std::string& step) const {
  return {{value_, &value},
          file_,
          path_.empty() && step.starts_with('.') ? step.substr(1) : path_ + step};
}

std::string JsonValue::place() const {
  return path_.empty() ? file_ : fmt::format("{}: {}", file_, path_);
}

void JsonValue::refuse_as(std::string_view expected) const {
  refuse("{}: expected {}, got {}", place(), expected, printable(value_->dump()));
}

std::string JsonValue::dump() const {
  return value_->dump();
}

bool JsonValue::is_list() const {
  return value_->is_array();
}

std::vector<JsonValue> JsonValue::list() const {
  if (!is_list()) {
    refuse_as("a list");
  }
  std::vector<JsonValue> elements;
  for (const nlohmann::json& element : *value_) {
    elements.push_back(child(element, fmt::format("[{}]", elements.size())));
  }
  return elements;
}

std::vector<JsonValue> JsonValue::one_or_more() const {
  if (is_list() && value_->empty()) {
    refuse_as("at least one value");
  }
  return is_list() ? list() : std::vector{*this};
}

std::vector<std::string> JsonValue::keys() const {
  if (!value_->is_object()) {
    refuse_as("an object");
  }
  std::vector<std::string> names;
  for (const auto& entry : value_->items()) {
    names.push_back(entry.key());
  }
  return names;
}

void JsonValue::allow_only(const std::vector<std::string>& known) const {
  for (const std::string& key : keys()) {
    if (std::ranges::find(known, key) == known.end()) {
      blame([&] { refuse_unknown("key", key, known); });
    }
  }
}

std::optional<JsonValue> JsonValue::find(const std::string& key) const {
  if (!value_->is_object()) {
    refuse_as("an object");
  }
  const auto found = value_->find(key);
  if (found == value_->end()) {
    return std::nullopt;
  }
  return child(*found, "." + printable(key));
}

JsonValue JsonValue::operator[](const std::string& key) const {
  std::optional<JsonValue> found = find(key);
  if (!found) {
    refuse("{}: \"{}\" is missing", place(), key);
  }
  return std::move(*found);
}

std::string JsonValue::text() const {
  if (!value_->is_string()) {
    refuse_as("a string");
  }
  return value_->get<std::string>();
}

bool JsonValue::flag() const {
  if (!value_->is_boolean()) {
    refuse_as("true or false");
  }
  return value_->get<bool>();
}

int64_t JsonValue::integer() const {
  if (!value_->is_number_integer()) {
    refuse_as("an integer");
  }
  return value_->get<int64_t>();
}

double JsonValue::real() const {
  if (!value_->is_number() && !value_->is_null()) {
    refuse_as("a number");
  }
  return value_->is_null() ? HUGE_VAL : value_->get<double>();
}

std::string JsonValue::word() const {
  if (value_->is_boolean()) {
    return flag() ? "on" : "off";
  }
  if (!value_->is_string() && !value_->is_number()) {
    refuse_as("a word or a number");
  }
  // To JSON Schema, and to whoever wrote it, 1e5 is an integer.
  if (value_->is_number_float() && std::abs(real()) < 0x1p53 && std::trunc(real()) == real()) {
    return std::to_string(static_cast<int64_t>(real()));
  }
  return value_->is_string() ? text() : value_->dump();
}

void JsonValue::expect_format(int64_t supported) const {
  const JsonValue format = (*this)["format"];
  if (format.integer() != supported) {
    format.refuse_as(fmt::format("{}, the format that this version reads", supported));
  }
}

std::string json_quote(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string valid_utf8(std::string_view text) {
  const bool ascii = std::ranges::all_of(text, [](unsigned char letter) { return letter < 0x80; });
  return ascii ? std::string(text) : nlohmann::json::parse(json_quote(text)).get<std::string>();
}

}  // namespace lockstep
