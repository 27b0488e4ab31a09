#include "harness/setup/secrets.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <regex>
#include <set>

#include <unistd.h>

#include "engine/base/digest.h"
#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "harness/setup/axes.h"
#include "harness/support/files.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

constexpr std::string_view kReferencePrefix = "secret-";
/// Enough to tell values apart, and too few to confirm a guess at one.
constexpr size_t kTagDigits = 6;

/// What this command has been told. Forked workers inherit it.
struct Known {
  std::map<std::string, std::string> values;   ///< By reference.
  std::map<std::string, std::string> choices;  ///< From "env.KEY=value" to "env.KEY=reference".
  std::set<std::string> settings;
  std::string prompt;
};

Known& known() {
  static Known known;
  return known;
}

std::string reference_to(const std::string& value) {
  return std::string(kReferencePrefix) + Digest().add(value).hex().substr(0, kTagDigits);
}

bool is_reference(std::string_view value) {
  return value.starts_with(kReferencePrefix) &&
         value.size() == kReferencePrefix.size() + kTagDigits;
}

bool is_setting(std::string_view variable, const std::string& value) {
  static const std::regex kNumberOrSwitch(
      R"([-+]?(\d{1,10}\.?\d{0,10}|\.\d{1,10})(e[-+]?\d{1,3})?|on|off|true|false|yes|no|auto|none|default|)");
  static const std::regex kTuning(
      "(GGML|OPENBLAS|GOTO|MKL|BLIS|OMP|GOMP|KMP|CUDA|CUBLAS|CUBLASLT|CUDNN|NVIDIA|NCCL|PYTORCH|"
      "TORCH|ATEN|ONEDNN|DNNL|XLA)_(?!.*(KEY|TOKEN|SECRET|PASS|AUTH)).*");
  constexpr size_t kLongest = 200;  // std::regex recurses on each letter.
  return value.size() < kLongest && variable.size() < kLongest &&
         (std::regex_match(lowercase(value), kNumberOrSwitch) ||
          std::regex_match(variable.begin(), variable.end(), kTuning));
}

std::string as_variable(std::string_view name) {
  std::string variable;
  for (const unsigned char letter : name) {
    variable += std::isalnum(letter) != 0 ? static_cast<char>(std::toupper(letter)) : '_';
  }
  return variable;
}

/// API_KEY for env.API_KEY, and ENGINE_API_KEY for engine.api-key.
std::string variable_of(std::string_view axis) {
  return axis.starts_with(kVariablePrefix) ? std::string(axis.substr(kVariablePrefix.size()))
                                           : as_variable(axis);
}

/// A shorter value is as likely to be part of an innocent word.
constexpr size_t kShortestSecret = 6;

using Replacements = std::map<std::string, std::string>;

std::string replaced_longest_first(std::string text, const Replacements& replacements) {
  std::vector<std::pair<std::string, std::string>> sorted(replacements.begin(), replacements.end());
  std::ranges::stable_sort(sorted, std::greater<>(),
                           [](const auto& entry) { return entry.first.size(); });
  for (const auto& [secret, name] : sorted) {
    if (secret.size() >= kShortestSecret && !known().settings.contains(secret)) {
      text = replaced(text, secret, name);
    }
  }
  return text;
}

Replacements hidden_values() {
  Replacements values;
  for (const auto& [reference, value] : known().values) {
    values[value] = reference;
  }
  for (const auto& [choice, hidden_choice] : known().choices) {
    values[choice] = hidden_choice;
  }
  return values;
}

/// A list of more numbers than a shape has is taken for token ids.
std::string without_long_lists(std::string text) {
  constexpr int64_t kMostCommas = 4;
  for (size_t start = text.find_first_of("0123456789"); start != std::string::npos;) {
    const size_t stop = std::min(text.find_first_not_of("0123456789, ", start), text.size());
    size_t end = text.find_last_of("0123456789", stop - 1) + 1;
    if (std::ranges::count(std::string_view(text).substr(start, end - start), ',') > kMostCommas) {
      text.replace(start, end - start, "[tokens]");
      end = start;
    }
    start = text.find_first_of("0123456789", end);
  }
  return text;
}

/// From each value that is not plainly a setting to the name of its variable.
Replacements environment_values() {
  Replacements values;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name = split(*entry, '=').front();
    if (const std::string value = std::string(*entry).erase(0, name.size() + 1);
        !is_setting(name, value)) {
      values[value] = "$" + name;
    }
  }
  return values;
}

}  // namespace

std::string hidden(std::string_view axis, const std::string& value) {
  if (!is_open_axis(axis) || is_reference(value) || is_setting(variable_of(axis), value)) {
    return value;
  }
  const auto entry = known().values.try_emplace(reference_to(value), value).first;
  if (entry->second != value) {
    refuse("{}: two of the values have the same reference, {}; change one", axis, entry->first);
  }
  known().choices[fmt::format("{}={}", axis, value)] = fmt::format("{}={}", axis, entry->first);
  return entry->first;
}

Setup hidden(const Setup& setup) {
  Setup result = setup;
  for (const auto& [axis, value] : setup.choices()) {
    if (is_open_axis(axis)) {
      result.set(axis, hidden(axis, value));
    }
  }
  return result;
}

std::string hidden_choices(const std::string& text) {
  std::vector<std::string> choices = split(text, ',');
  for (std::string& choice : choices) {
    if (const size_t equals = choice.find('='); equals != std::string::npos) {
      choice = choice.substr(0, equals + 1) +
               hidden(choice.substr(0, equals), choice.substr(equals + 1));
    }
  }
  return join(choices, ",");
}

void declare_setting(const std::string& value) {
  known().settings.insert(value);
}

void declare_prompt(const std::string& text) {
  known().prompt = text;
}

std::string revealed(std::string_view axis, const std::string& value) {
  if (!is_open_axis(axis) || !is_reference(value)) {
    return value;
  }
  if (known().values.contains(value)) {
    return known().values.at(value);
  }
  const std::string usual = variable_of(axis);
  const std::string substitute = "LOCKSTEP_" + as_variable(value);
  if (const char* given = std::getenv(substitute.c_str())) {
    return known().values[value] = given;
  }
  if (const char* given = std::getenv(usual.c_str());
      given != nullptr && reference_to(given) == value) {
    return known().values[value] = given;
  }
  refuse(
      "the value of {} was not stored, since it could be a secret; set {} to that value, or {} to "
      "any that should stand for it",
      axis, usual, substitute);
}

bool same_when_hidden(const std::string& one, const std::string& other) {
  const bool has_reference = (one + other).find(kReferencePrefix) != std::string::npos;
  return one == other || (has_reference && hidden_choices(one) == hidden_choices(other));
}

std::string with_references(std::string text) {
  return replaced_longest_first(std::move(text), hidden_values());
}

std::string fact_without_secrets(std::string fact) {
  Replacements values = hidden_values();
  for (const auto& [value, variable] : environment_values()) {
    const bool is_version = value.find_first_not_of("0123456789.") == std::string::npos;
    if (!is_version && !(value.starts_with('/') && path_exists(value))) {
      values[value] = reference_to(value);
    }
  }
  return replaced_longest_first(std::move(fact), values);
}

std::string without_secrets(std::string text) {
  constexpr size_t kShortestLine = 12;
  Replacements values = hidden_values();
  values.merge(environment_values());
  values[known().prompt] = "[prompt]";
  for (const std::string& line : split(known().prompt, '\n')) {
    if (line.size() >= kShortestLine && text.find(line) != std::string::npos) {
      values[line] = "[prompt]";
    }
  }
  return without_long_lists(replaced_longest_first(std::move(text), values));
}

}  // namespace lockstep
