// Text files as people save them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

struct CleanText {
  std::string text;                  ///< UTF-8 with LF line ends, and no byte order mark.
  std::vector<std::string> changes;  ///< What made it so, in words.
};

/// Takes UTF-8, and UTF-16 with a byte order mark. Anything else is refused with its likely cause.
CleanText clean_text(std::string bytes);

/// A file's clean text, with a note on stderr the first time that it was changed; or with `raw` its
/// bytes as they are.
std::string read_text_file(const std::filesystem::path& path, bool raw);

}  // namespace lockstep
