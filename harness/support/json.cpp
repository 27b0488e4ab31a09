#include "harness/support/json.h"

#include <algorithm>
#include <cmath>

#include <fnmatch.h>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

std::string scalar_text(const Json& value) {
  if (value.is_number_float()) {
    // The library would write 1 as 1.0, and does not always find the fewest digits.
    const auto number = value.get<double>();
    if (std::isfinite(number) && number != 0) {
      return fmt::format("{}", number);
    }
    if (number == 0 && !std::signbit(number)) {
      return "0";
    }
  }
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// `margin` is a line break and the indentation of the line on which `value` starts.
void append(const Json& value, const std::string& path, const std::vector<const char*>& expanded,
            const std::string& margin, std::string& text) {
  const bool expands = std::ranges::any_of(
      expanded, [&](const char* pattern) { return ::fnmatch(pattern, path.c_str(), 0) == 0; });
  const std::string inner = expands ? margin + "  " : margin;
  bool is_first = true;
  text += value.is_object() ? '{' : '[';
  for (const auto& item : value.items()) {
    if (item.value().is_discarded()) {
      continue;
    }
    text += is_first ? "" : expands ? "," : ", ";
    text += expands ? inner : "";
    text += value.is_object() ? scalar_text(item.key()) + ": " : "";
    if (item.value().is_structured()) {
      append(item.value(), path + '/' + item.key(), expanded, inner, text);
    } else {
      text += scalar_text(item.value());
    }
    is_first = false;
  }
  text += expands && !is_first ? margin : "";
  text += value.is_object() ? '}' : ']';
}

}  // namespace

std::string json_line(const Json& value) {
  if (!value.is_structured()) {
    return scalar_text(value);
  }
  std::string text;
  append(value, "", {}, "", text);
  return text;
}

std::string json_file(const Json& document, std::vector<const char*> expanded) {
  expanded.push_back("");
  std::string text;
  append(document, "", expanded, "\n", text);
  return text + '\n';
}

std::string valid_utf8(std::string_view text) {
  const bool ascii = std::ranges::all_of(text, [](unsigned char letter) { return letter < 0x80; });
  return ascii ? std::string(text) : Json::parse(json_line(text)).get<std::string>();
}

void read_value(const JsonValue& json, std::string& value) {
  value = json.text();
}

void read_value(const JsonValue& json, bool& value) {
  value = json.flag();
}

void read_value(const JsonValue& json, int64_t& value) {
  value = json.integer();
}

void read_value(const JsonValue& json, double& value) {
  value = json.real();
}

size_t read_name(const JsonValue& json, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, json.text());
  if (found == names.end()) {
    json.refuse_as(fmt::format("{} or {}", join({names.begin(), names.end() - 1}), names.back()));
  }
  return found - names.begin();
}

}  // namespace lockstep
