// Values of `env.NAME` and `engine.NAME` may be secrets, and setups end up in files that people
// commit and upload. So a value that is not plainly a setting is replaced by a reference where it
// is first read, and only the engine's process gets the value itself.
#pragma once

#include <string>
#include <string_view>

#include "harness/setup/setup.h"

namespace lockstep {

/// The value itself if it is plainly a setting, and else a reference such as "secret-3fa9c1".
std::string hidden(std::string_view axis, const std::string& value);
Setup hidden(const Setup& setup);

/// What a reference stands for: a value that this command was given, or one in the environment.
/// Throws an InputError that says which variable to set. Any other text comes back as it is.
std::string revealed(std::string_view axis, const std::string& value);

/// Whether two setups, or families, are the same once all that could be a secret is hidden.
bool same_when_hidden(const std::string& one, const std::string& other);

/// What a child process has said, with a name in place of each hidden value and of each value in
/// the environment that is not plainly a setting.
std::string without_secrets(std::string text);

}  // namespace lockstep
