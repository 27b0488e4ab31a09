#include "harness/setup/secrets.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <regex>

#include "engine/base/digest.h"
#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "harness/setup/axes.h"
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
};

Known& known() {
  static Known known;
  return known;
}

bool is_reference(std::string_view value) {
  return value.starts_with(kReferencePrefix) &&
         value.size() == kReferencePrefix.size() + kTagDigits;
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

}  // namespace

std::string reference_to(const std::string& value) {
  return std::string(kReferencePrefix) + Digest().add(value).hex().substr(0, kTagDigits);
}

bool looks_secret(std::string_view variable, std::string_view value) {
  const std::string name = as_variable(variable);
  const auto is_in_name = [&](const char* word) { return name.find(word) != std::string::npos; };
  return std::ranges::any_of(std::array{"KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL"},
                             is_in_name) ||
         value.find('@') != std::string_view::npos || value.find("://") != std::string_view::npos;
}

bool is_setting(std::string_view variable, const std::string& value) {
  static const std::regex kNumberOrSwitch(
      R"([-+]?(\d{1,10}\.?\d{0,10}|\.\d{1,10})(e[-+]?\d{1,3})?|on|off|true|false|yes|no|auto|none|default|b?f(16|32)|i?q\d_(\d|k|nl|xs)|)");
  static const std::regex kTuning(
      "(GGML|OPENBLAS|GOTO|MKL|BLIS|OMP|GOMP|KMP|CUDA|CUBLAS|CUBLASLT|CUDNN|NVIDIA|NCCL|PYTORCH|"
      "TORCH|ATEN|ONEDNN|DNNL|XLA)_.*");
  constexpr size_t kLongest = 200;  // std::regex recurses on each letter.
  return value.size() < kLongest && variable.size() < kLongest &&
         (std::regex_match(lowercase(value), kNumberOrSwitch) ||
          (std::regex_match(variable.begin(), variable.end(), kTuning) &&
           !looks_secret(variable, value)));
}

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

Replacements hidden_values() {
  Replacements values = known().choices;
  for (const auto& [reference, value] : known().values) {
    values[value] = reference;
  }
  return values;
}

}  // namespace lockstep
