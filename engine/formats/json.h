// Reading JSON files, with messages that name the file and the line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

namespace lockstep {

/// Bytes of a model's JSON file, or of a case file.
inline constexpr int64_t kLargestJson = int64_t{256} << 20;

/// Objects keep their keys sorted, so that a large one is read in linear-logarithmic time.
/// A UTF-8 byte order mark and comments are allowed; nesting deeper than 64 is refused.
nlohmann::json read_json(const std::filesystem::path& path);

/// What becomes of a key that one object has twice. read_json() keeps the last, as Python does.
enum class RepeatedKeys : uint8_t { kKeepLast, kRefuse };

/// As read_json(), for text that is already in memory. The messages name no file.
nlohmann::json parse_json(std::string_view text, RepeatedKeys repeated_keys);

}  // namespace lockstep
