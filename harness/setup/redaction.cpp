#include "harness/setup/redaction.h"

#include <algorithm>
#include <array>
#include <set>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "engine/base/strings.h"
#include "harness/setup/secrets.h"
#include "harness/support/files.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

/// A shorter value, or a shorter piece of one, is as likely to be part of an innocent word.
constexpr size_t kShortestValue = 6;
constexpr size_t kShortestPiece = 12;

constexpr std::string_view kDigits = "0123456789";

/// What this command has declared. Forked workers inherit it.
struct Declared {
  std::set<std::string> settings;
  std::string prompt;
};

Declared& declared() {
  static Declared declared;
  return declared;
}

/// As an engine may print it: plain, with Python's escapes, or with JSON's.
std::array<std::string, 3> spellings(const std::string& value) {
  const std::string quoted =
      nlohmann::json(value).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  return {value, replaced(value, "\\", "\\\\"), quoted.substr(1, quoted.size() - 2)};
}

/// The value, and its runs of characters that no language escapes.
std::vector<std::string> pieces_of(const std::string& value) {
  std::string marked = value;
  std::ranges::replace_if(
      marked,
      [](unsigned char letter) {
        return letter < ' ' || letter == '\\' || letter == '"' || letter == '\'';
      },
      '\n');
  std::vector<std::string> pieces = split(marked, '\n');
  std::erase_if(pieces, [](const std::string& piece) { return piece.size() < kShortestPiece; });
  pieces.push_back(value);
  return pieces;
}

/// The longest first, so that no part of it is left.
std::string replaced_all(std::string text, const Replacements& replacements) {
  std::multimap<size_t, std::pair<std::string, std::string>, std::greater<>> found;
  for (const auto& [value, name] : replacements) {
    if (value.size() < kShortestValue || declared().settings.contains(value)) {
      continue;
    }
    for (const std::string& piece : pieces_of(value)) {
      for (const std::string& spelling : spellings(piece)) {
        if (text.find(spelling) != std::string::npos) {
          found.emplace(spelling.size(), std::pair(spelling, name));
        }
      }
    }
  }
  for (const auto& [size, replacement] : found) {
    text = replaced(text, replacement.first, replacement.second);
  }
  return text;
}

/// A list of more numbers than a shape has is taken for token ids.
std::string without_long_lists(std::string text) {
  constexpr size_t kMostNumbers = 5;
  for (size_t start = text.find_first_of(kDigits); start != std::string::npos;) {
    const size_t stop = std::min(text.find_first_not_of("0123456789, \n", start), text.size());
    size_t end = text.find_last_of(kDigits, stop - 1) + 1;
    if (list_words(text.substr(start, end - start), true).size() > kMostNumbers) {
      text.replace(start, end - start, "[tokens]");
      end = start;
    }
    start = text.find_first_of(kDigits, end);
  }
  return text;
}

/// Of a request that an engine quotes.
std::string without_token_ids(std::string text) {
  for (const std::string_view key : {R"("id":)", "'id':"}) {
    for (size_t start = text.find(key); start != std::string::npos; start = text.find(key, start)) {
      start += key.size();
      text.replace(start, text.find_first_not_of(" 0123456789", start) - start, " [token]");
    }
  }
  return text;
}

/// By name, the variables whose values are not plainly settings.
std::map<std::string, std::string> other_variables() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name = split(*entry, '=').front();
    if (const std::string value = std::string(*entry).erase(0, name.size() + 1);
        !is_setting(name, value)) {
      variables[name] = value;
    }
  }
  return variables;
}

}  // namespace

void declare_setting(const std::string& value) {
  declared().settings.insert(value);
}

void declare_prompt(const std::string& text) {
  declared().prompt = text;
}

std::string with_references(std::string text) {
  return replaced_all(std::move(text), hidden_values());
}

std::string fact_without_secrets(std::string fact) {
  Replacements values = hidden_values();
  for (const auto& [name, value] : other_variables()) {
    if (looks_secret(name, value) && !(value.starts_with('/') && path_exists(value))) {
      values[value] = reference_to(value);
    }
  }
  return replaced_all(std::move(fact), values);
}

std::string without_secrets(std::string text) {
  Replacements values = hidden_values();
  for (const auto& [name, value] : other_variables()) {
    values.try_emplace(value, "$" + name);
  }
  values[declared().prompt] = "[prompt]";
  return without_token_ids(without_long_lists(replaced_all(std::move(text), values)));
}

}  // namespace lockstep
