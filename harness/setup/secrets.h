// Values of `env.NAME` and `engine.NAME` may be secrets, and setups end up in files that people
// commit and upload. So a value that is not plainly a setting is replaced by a reference where it
// is first read, and only the engine's process gets the value itself.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "harness/setup/setup.h"

namespace lockstep {

/// A results.json or changes.json without this key has every value as it was given.
inline constexpr const char* kByReferenceKey = "secrets_by_reference";

/// Such as "secret-3fa9c1".
std::string reference_to(const std::string& value);
/// A number, a switch, or the value of a tuning variable.
bool is_setting(std::string_view variable, const std::string& value);
/// By a name such as HF_TOKEN, or by being an address.
bool looks_secret(std::string_view variable, std::string_view value);

/// The value itself if it is plainly a setting, and else its reference.
std::string hidden(std::string_view axis, const std::string& value);
Setup hidden(const Setup& setup);
/// The same for the text of a setup or a family.
std::string hidden_choices(const std::string& text);

/// What a reference stands for: a value that this command was given, or one in the environment.
/// Throws an InputError that says which variable to set. Any other text comes back as it is.
std::string revealed(std::string_view axis, const std::string& value);

/// Whether two setups, or families, are the same once all that could be a secret is hidden.
bool same_when_hidden(const std::string& one, const std::string& other);

/// From a text to what stands for it.
using Replacements = std::map<std::string, std::string>;
/// Of each value that has been hidden so far, alone and with its axis.
Replacements hidden_values();

}  // namespace lockstep
