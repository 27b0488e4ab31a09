// Takes secrets and prompts out of what an engine says, before it is recorded.
#pragma once

#include <string>

namespace lockstep {

/// Says that an engine lists this value for one of its axes, so that it is no secret.
void declare_setting(const std::string& value);

/// Says that an engine is given this text, and may quote it.
void declare_prompt(const std::string& text);

/// With a reference for each value that has been hidden so far.
std::string with_references(std::string text);

/// A fact that an engine states about itself. It names a baseline, so two secrets must still
/// differ, and a variable that only happens to hold the same word must change nothing.
std::string fact_without_secrets(std::string fact);

/// What a child process has said, with a name in place of each hidden value, of each value in the
/// environment that is not plainly a setting, and of its input.
std::string without_secrets(std::string text);

}  // namespace lockstep
