// changes.json.
#pragma once

#include "engine/formats/json.h"
#include "harness/history/changes.h"

namespace lockstep {

std::string changes_json(const Changes& changes);

std::vector<Hold> read_holds(const JsonValue& document);

}  // namespace lockstep
