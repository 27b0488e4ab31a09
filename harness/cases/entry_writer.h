// The reverse of read_entry(), so that a result can say what it asked.
#pragma once

#include <functional>

#include "harness/cases/case.h"
#include "harness/support/json.h"

namespace lockstep {

using PathSpelling = std::function<std::string(const std::filesystem::path&)>;

std::string full_path(const std::filesystem::path& path);

/// The case's name, question, hashes and limits, without its setups. An input that came from no
/// regular file is written out.
Json write_entry(const Case& subject, const PathSpelling& spell = full_path);

/// The objects of its "setups".
Json write_grids(const Case& subject, const PathSpelling& spell);

/// The text of a case file with one entry.
std::string case_file_text(const Json& document);

}  // namespace lockstep
