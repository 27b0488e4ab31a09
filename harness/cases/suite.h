// Case files, and the suites that Lockstep ships. cases/schema.json describes the format.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/case.h"

namespace lockstep {

std::vector<std::string> suite_names();

/// Whether a case file is one of the shipped suites, whose goldens are shipped too.
bool is_shipped(const std::filesystem::path& file);

/// Each of `sources` is a suite's name or a file. A case that two files define alike is run once,
/// under the setups of both.
std::vector<Case> read_cases(const std::vector<std::string>& sources,
                             const BackendRegistry& registry);

/// The text of cases/schema.json.
std::string case_schema();

}  // namespace lockstep
