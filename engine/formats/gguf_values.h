// How GGUF spells the values of its keys, and the constants that its reader and writer share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/formats/metadata.h"

namespace lockstep {

class HeaderReader;

inline constexpr std::string_view kGgufMagic = "GGUF";
inline constexpr std::string_view kAlignmentKey = "general.alignment";
inline constexpr int64_t kDefaultAlignment = 32;
inline constexpr int64_t kLargestAlignment = int64_t{1} << 30;

/// Reads a type and a value of that type.
MetadataValue read_value(HeaderReader& reader);

/// The elements of an array of flags, or of integers of any width if they all fit.
std::optional<std::vector<int32_t>> int32_elements(const MetadataValue& value);

template <typename Number>
void append_number(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void append_string(std::string& bytes, std::string_view text);

/// Appends the type and the value.
void append_value(std::string& bytes, const MetadataValue& value);

/// "uint32", "an array of string".
std::string type_name(const MetadataValue& value);

}  // namespace lockstep
