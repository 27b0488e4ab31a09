// Reading JSON files, with messages that name the file and the line.
#pragma once

#include <filesystem>

#include <nlohmann/json_fwd.hpp>

namespace lockstep {

/// Objects keep their keys sorted, so that a large one is read in linear-logarithmic time.
/// A UTF-8 byte order mark and comments are allowed; nesting deeper than 64 is refused.
nlohmann::json read_json(const std::filesystem::path& path);

}  // namespace lockstep
