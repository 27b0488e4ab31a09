// changes.json.
#pragma once

#include "harness/history/changes.h"
#include "harness/support/json_value.h"

namespace lockstep {

std::string changes_json(const Changes& changes);

std::vector<Hold> read_holds(const JsonValue& document);

}  // namespace lockstep
