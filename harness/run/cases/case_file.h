// Reading and writing case files, and the suites that Lockstep ships. cases/schema.json describes
// the format.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/formats/json.h"
#include "harness/run/cases/case.h"
#include "harness/support/json.h"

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

/// If the case runs on OpenBLAS, adds the first setups that do so under each core type: an op at
/// all of their batch sizes, and a model, which is slow, at the smallest and the largest.
void add_core_types(Case& test_case, const BackendRegistry& registry);

/// The cases of one entry: one for each combination of its lists. `other_keys` are left for the
/// caller to read.
std::vector<Case> read_entry(const JsonValue& entry, const std::filesystem::path& file,
                             const std::vector<std::string>& other_keys);

using PathSpelling = std::function<std::string(const std::filesystem::path&)>;

std::string full_path(const std::filesystem::path& path);

/// The case's name, spec, hashes and limits, without its setups. An input that came from no
/// regular file is written out.
Json write_entry(const Case& test_case, const PathSpelling& spell = full_path);

/// The objects of its "setups".
Json write_grids(const Case& test_case, const PathSpelling& spell);

/// The text of a case file with one entry.
std::string case_file_text(const Json& document);

/// Saves a sweep as a case file, with the hashes of its model and tokens. Relative paths are
/// rewritten to start from that file.
void write_frozen(const Case& test_case);

/// Puts `fresh` in place of a hash in a case's file, and changes nothing else in it.
void replace_hash(const Case& test_case, const std::string& which, const std::string& fresh);

}  // namespace lockstep
