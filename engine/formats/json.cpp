#include "engine/formats/json.h"

#include <algorithm>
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
    refuse("line {}, column {}: not valid JSON: {}", line, 1 + before.size() - line_start,
           cause_of(error));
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

}  // namespace lockstep
