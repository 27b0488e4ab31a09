// Values of `env.NAME` and `engine.NAME` may be secrets, and setups end up in files that people
// commit and upload. So a value that is not plainly a setting is replaced by a reference where it
// is first read, and only the engine's process gets the value itself.
#pragma once

#include <string>
#include <string_view>

#include "harness/setup/setup.h"

namespace lockstep {

/// A results.json or changes.json without this key has every value as it was given.
inline constexpr const char* kByReferenceKey = "secrets_by_reference";

/// The value itself if it is plainly a setting, and else a reference such as "secret-3fa9c1".
std::string hidden(std::string_view axis, const std::string& value);
Setup hidden(const Setup& setup);
/// The same for the text of a setup or a family.
std::string hidden_choices(const std::string& text);

/// Says that an engine lists this value for one of its axes, so that it is no secret.
void declare_setting(const std::string& value);

/// Says that an engine is given this text, and may quote it.
void declare_prompt(const std::string& text);

/// What a reference stands for: a value that this command was given, or one in the environment.
/// Throws an InputError that says which variable to set. Any other text comes back as it is.
std::string revealed(std::string_view axis, const std::string& value);

/// Whether two setups, or families, are the same once all that could be a secret is hidden.
bool same_when_hidden(const std::string& one, const std::string& other);

/// With a reference for each value that has been hidden so far.
std::string with_references(std::string text);

/// A fact that an engine states about itself. It names a baseline, so two values of the environment
/// must still differ, and a path must not follow the working folder.
std::string fact_without_secrets(std::string fact);

/// What a child process has said, with a name in place of each hidden value, of each value in the
/// environment that is not plainly a setting, and of its input.
std::string without_secrets(std::string text);

}  // namespace lockstep
