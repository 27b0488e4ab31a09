// Headings, sentences and tables that can be printed on a terminal or saved as Markdown.
#pragma once

#include <string>

#include "harness/support/table.h"

namespace lockstep {

class Page {
 public:
  void heading(const std::string& text) { add(text + '\n', "## " + escape_markdown(text) + '\n'); }
  void paragraph(const std::string& text) { add(text + '\n', escape_markdown(text) + '\n'); }
  void table(const Table& table) { add(table.to_text(), table.to_markdown()); }

  /// Indented lines, which Markdown shows as they are.
  void code(const std::string& lines) {
    std::string indented = "    ";
    for (const char letter : lines) {
      indented += letter == '\n' || letter == '\r' ? std::string("\n    ") : std::string(1, letter);
    }
    add(indented + '\n', indented + '\n');
  }

  void append(const Page& other) { add(other.text_, other.markdown_); }

  const std::string& text() const { return text_; }
  const std::string& markdown() const { return markdown_; }

 private:
  void add(const std::string& text, const std::string& markdown) {
    text_ += text_.empty() ? text : '\n' + text;
    markdown_ += markdown_.empty() ? markdown : '\n' + markdown;
  }

  std::string text_;
  std::string markdown_;
};

}  // namespace lockstep
