// tiktoken's file of ranks, which Kimi K2 has as tiktoken.model.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

/// Both lists are spelled in GPT-2's alphabet of bytes.
struct TiktokenFile {
  std::vector<std::string> tokens;  ///< By rank, which is also the id.
  /// The file has none. These give the tokens that tiktoken gives.
  std::vector<std::string> merges;
};

TiktokenFile read_tiktoken(const std::filesystem::path& path);

}  // namespace lockstep
