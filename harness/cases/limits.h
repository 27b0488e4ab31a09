// What a case demands beyond the bounds: "kl", "flips" and "perplexity" limit its drift, and
// "growth" how far that may move.
#pragma once

#include <map>
#include <string>

#include "engine/formats/json.h"

namespace lockstep {

struct Case;

using Limits = std::map<std::string, double>;

/// Each refuses a limit on a figure that `subject` does not have.
Limits read_limits(const JsonValue& json, const Case& subject);
/// From "kl=1e-4,flips=0".
Limits parse_limits(const std::string& text, const Case& subject);

/// A finite number of at least `smallest`, or an InputError.
double parse_real(const std::string& text, double smallest);

}  // namespace lockstep
