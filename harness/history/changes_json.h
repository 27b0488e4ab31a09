// changes.json.
#pragma once

#include "harness/history/changes.h"
#include "harness/support/json_value.h"

namespace lockstep {

std::string changes_json(const Changes& changes);

/// Its list of changes.
std::vector<Change> read_changes(const JsonValue& document);

}  // namespace lockstep
