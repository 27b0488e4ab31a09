// A table of text, for a terminal or for Markdown.
#pragma once

#include <string>
#include <vector>

namespace lockstep {

struct Table {
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;
  size_t left_aligned = 0;  ///< This many columns, from the first; the rest hold numbers.

  std::string to_text() const;
  std::string to_markdown() const;
};

/// `text` with nothing left in it that Markdown or HTML would act on.
std::string escape_markdown(const std::string& text);

}  // namespace lockstep
