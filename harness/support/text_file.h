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

/// Takes UTF-8, and UTF-16 with a byte order mark. Anything else is refused at its first bad byte.
CleanText clean_text(std::string bytes);

/// A file's clean text, with a note on stderr the first time that it was changed; or with `raw` its
/// bytes as they are.
std::string read_text_file(const std::filesystem::path& path, bool raw);

/// A file NAME.in under harness/, as it was when the program was built.
std::string_view embedded_file(std::string_view name);

}  // namespace lockstep
