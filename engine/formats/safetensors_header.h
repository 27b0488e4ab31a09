// The header of a safetensors file, for the functions in safetensors.h.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include "engine/base/file.h"

namespace lockstep::safetensors_format {

inline constexpr int64_t kLongestHeader = int64_t{32} << 20;
inline constexpr const char* kMetadataKey = "__metadata__";

/// What the header says of one tensor. Its size has not been checked against its type yet.
struct Entry {
  std::string name;
  std::string dtype;
  std::vector<uint64_t> extents;
  int64_t offset = 0;  ///< From the start of the file.
  int64_t bytes = 0;
};

struct Header {
  std::vector<Entry> entries;
  /// Unchecked, since a model opens whatever its writer put there. Null if there is none.
  nlohmann::json metadata;
};

/// The InputErrors do not name the file.
Header read_header(const InputFile& file);

/// Refuses a type that the format lacks, or whose elements are not whole bytes.
int64_t element_bytes(std::string_view dtype);

/// Refuses a tensor too large for its size to be counted.
int64_t tensor_bytes(std::string_view dtype, std::span<const uint64_t> extents);

}  // namespace lockstep::safetensors_format
