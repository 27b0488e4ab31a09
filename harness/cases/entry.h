// One entry of a case file, which stands for a case for each combination of its lists.
#pragma once

#include <vector>

#include "engine/formats/json.h"
#include "harness/cases/case.h"

namespace lockstep {

/// The cases, with names and questions. `other_keys` are left for the caller to read.
std::vector<Case> read_entry(const JsonValue& entry, const std::filesystem::path& file,
                             const std::vector<std::string>& other_keys);

}  // namespace lockstep
