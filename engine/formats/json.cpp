#include "engine/formats/json.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/formats/failed_download.h"

namespace lockstep {
namespace {

using Json = nlohmann::json;

constexpr size_t kDeepestNesting = 64;

/// The library's message without its prefixes, and without its quote of the input, which may be of
/// any length and encoding.
std::string cause_of(const Json::exception& error) {
  std::string_view message = error.what();
  message = message.substr(0, message.find("; last read"));
  for (const std::string_view separator : {"] ", " - "}) {
    if (const size_t at = message.find(separator); at != std::string_view::npos) {
      message.remove_prefix(at + separator.size());
    }
  }
  return printable(message);
}

/// Builds the value from the parser's events. The library's own builder has no limit on nesting,
/// and the one that takes a callback needs quadratic time for an array of objects.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(std::string_view text, RepeatedKeys repeated_keys, Json& root)
      : text_(text), repeated_keys_(repeated_keys), next_(&root) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Json::object()); }
  bool start_array(size_t /*size*/) override { return open(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    if (repeated_keys_ == RepeatedKeys::kRefuse && open_.back()->contains(name)) {
      refuse("key \"{}\" appears twice{}", printable(name),
             open_.size() > 1 ? " in " + printable(open_path()) : "");
    }
    next_ = &(*open_.back())[name];
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    // The position counts the byte at fault.
    const std::string_view before = text_.substr(0, std::max<size_t>(position, 1) - 1);
    const int64_t line = 1 + std::count(before.begin(), before.end(), '\n');
    const size_t line_start = before.rfind('\n') + 1;
    const bool has_lines = text_.find('\n') != std::string_view::npos;
    refuse("{}column {}: not valid JSON: {}", has_lines ? fmt::format("line {}, ", line) : "",
           1 + before.size() - line_start, cause_of(error));
  }

 private:
  /// Of the innermost container, as in cases[2].setups.
  std::string open_path() const {
    std::string path;
    for (size_t depth = 1; depth < open_.size(); ++depth) {
      for (const auto& member : open_[depth - 1]->items()) {
        if (&member.value() == open_[depth]) {
          path += open_[depth - 1]->is_array() ? fmt::format("[{}]", member.key())
                                               : (depth > 1 ? "." : "") + member.key();
        }
      }
    }
    return path;
  }

  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) {
      next_ = &open_.back()->emplace_back();
    }
    *next_ = std::move(value);
    return true;
  }

  bool open(Json container) {
    if (open_.size() == kDeepestNesting) {
      refuse("arrays and objects are nested deeper than the limit of {}", kDeepestNesting);
    }
    add(std::move(container));
    open_.push_back(next_);
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  RepeatedKeys repeated_keys_;
  std::vector<Json*> open_;  ///< The containers that have not ended, outermost first.
  Json* next_;               ///< Where the next value goes, unless an array is open.
};

}  // namespace

Json parse_json(std::string_view text, RepeatedKeys repeated_keys) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    refuse("the text is UTF-16, and JSON must be saved as UTF-8");
  }
  Json root;
  Builder builder(text, repeated_keys, root);
  const bool parsed = Json::sax_parse(text, &builder, Json::input_format_t::json, /*strict=*/true,
                                      /*ignore_comments=*/true);
  LOCKSTEP_ASSERT(parsed);
  return root;
}

Json read_json(const std::filesystem::path& path) {
  const std::string text = read_file(path, kLargestJson);
  return with_context(path.string(), [&] {
    refuse_failed_download(text);
    return parse_json(text, RepeatedKeys::kKeepLast);
  });
}

struct JsonValue::Document {
  Json root;
  std::string name;
  bool lenient = false;
};

JsonValue::JsonValue(std::shared_ptr<const Document> document, const Json& value, std::string path)
    : document_(std::move(document)), value_(&value), path_(std::move(path)) {}

JsonValue JsonValue::root_of(Document document) {
  const auto shared = std::make_shared<const Document>(std::move(document));
  return {shared, shared->root, ""};
}

JsonValue JsonValue::read(const std::string& file) {
  return parse(read_file(file), file);
}

JsonValue JsonValue::parse(const std::string& text, const std::string& name) {
  return root_of(
      {with_context(name, [&] { return parse_json(text, RepeatedKeys::kRefuse); }), name});
}

JsonValue JsonValue::read_lenient(const std::filesystem::path& file) {
  std::error_code ignored;
  return root_of({std::filesystem::exists(file, ignored) ? read_json(file) : Json(), file, true});
}

JsonValue JsonValue::member(const Json& value, std::string_view key) const {
  return {document_, value, (path_.empty() ? "" : path_ + '.') + printable(key)};
}

std::string JsonValue::place() const {
  return path_.empty() ? document_->name : fmt::format("{}: {}", document_->name, path_);
}

void JsonValue::reject(std::string_view cause) const {
  refuse("{}: {}", place(), cause);
}

void JsonValue::refuse_as(std::string_view expected) const {
  // A tokenizer's containers are too large to quote.
  if (document_->lenient && (is_null() || value_->is_structured())) {
    reject(fmt::format("expected {}, got {}", expected,
                       is_null() ? "nothing" : fmt::format("an {}", value_->type_name())));
  }
  reject(fmt::format("expected {}, got {}", expected, printable(dump())));
}

void JsonValue::expect_or_null(bool is_right, std::string_view expected) const {
  if (!is_right && !(document_->lenient && is_null())) {
    refuse_as(expected);
  }
}

void JsonValue::reject_unsupported() const {
  const auto type = value_->find("type");
  reject(printable(type != value_->end() ? type->dump() : dump()) + " is not supported");
}

void JsonValue::require_unset() const {
  const bool is_false = value_->is_boolean() && !flag();
  const bool is_zero = value_->is_number() && real() == 0;
  if (!is_null() && !is_false && !is_zero && !(is_text() && text().empty())) {
    reject_unsupported();
  }
}

void JsonValue::expect_format(int64_t supported) const {
  const JsonValue format = (*this)["format"];
  if (format.integer() != supported) {
    format.refuse_as(fmt::format("{}, the format that this version reads", supported));
  }
}

bool JsonValue::is_null() const {
  return value_->is_null();
}

bool JsonValue::is_text() const {
  return value_->is_string();
}

bool JsonValue::is_list() const {
  return value_->is_array();
}

void JsonValue::for_each_element(const std::function<void(const JsonValue&)>& action) const {
  expect_or_null(is_list(), document_->lenient ? "an array" : "a list");
  for (size_t index = 0; index < value_->size(); ++index) {
    action({document_, (*value_)[index], fmt::format("{}[{}]", path_, index)});
  }
}

std::vector<JsonValue> JsonValue::list() const {
  std::vector<JsonValue> elements;
  for_each_element([&](const JsonValue& element) { elements.push_back(element); });
  return elements;
}

std::vector<JsonValue> JsonValue::one_or_more() const {
  if (is_list() && value_->empty()) {
    refuse_as("at least one value");
  }
  return is_list() ? list() : std::vector{*this};
}

void JsonValue::for_each_member(
    const std::function<void(const std::string&, const JsonValue&)>& action) const {
  expect_or_null(value_->is_object(), "an object");
  for (auto entry = value_->begin(); entry != value_->end(); ++entry) {
    action(entry.key(), member(entry.value(), entry.key()));
  }
}

std::vector<std::string> JsonValue::keys() const {
  std::vector<std::string> names;
  for_each_member(
      [&](const std::string& key, const JsonValue& /*value*/) { names.push_back(key); });
  return names;
}

void JsonValue::allow_only(const std::vector<std::string>& known) const {
  for (const std::string& key : keys()) {
    if (std::ranges::find(known, key) == known.end()) {
      blame([&] { refuse_unknown("key", key, known); });
    }
  }
}

std::optional<JsonValue> JsonValue::find(std::string_view key) const {
  expect_or_null(value_->is_object(), "an object");
  const auto found = value_->find(key);
  return found == value_->end() ? std::nullopt : std::optional(member(*found, key));
}

JsonValue JsonValue::operator[](std::string_view key) const {
  static const Json kNull;
  std::optional<JsonValue> found = find(key);
  if (!found && !document_->lenient) {
    reject(fmt::format("\"{}\" is missing", key));
  }
  return found ? std::move(*found) : member(kNull, key);
}

const std::string& JsonValue::text() const {
  if (!is_text()) {
    refuse_as("a string");
  }
  return value_->get_ref<const std::string&>();
}

bool JsonValue::flag(bool if_null) const {
  expect_or_null(value_->is_boolean(), "true or false");
  return is_null() ? if_null : value_->get<bool>();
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

std::string JsonValue::dump() const {
  return value_->dump();
}

}  // namespace lockstep
