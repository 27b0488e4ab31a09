// A plan's memory, transfers and fallbacks, for people and for programs.
#pragma once

#include <string>

#include "engine/runtime/footprint.h"
#include "harness/support/json.h"

namespace lockstep::cli {

/// Indented lines.
std::string footprint_text(const Footprint& footprint);
Json footprint_json(const Footprint& footprint);

}  // namespace lockstep::cli
