// Text for people: tables, pages, and sets of numbers such as "1-8,16".
#pragma once

#include <cstdint>
#include <span>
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

/// Headings, sentences and tables that can be printed on a terminal or saved as Markdown.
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

/// "a", "a and b", "a, b and c".
std::string listed(const std::vector<std::string>& words);

/// "1 node", "1,024 nodes".
std::string counted(int64_t count, std::string_view noun);

/// "0-3", "7": the runs of ascending numbers.
std::vector<std::string> ranges_of(std::span<const int64_t> numbers);

/// Ascending and distinct, from 1 to `largest`; or an InputError.
std::vector<int64_t> parse_ranges(const std::string& text, int64_t largest);

}  // namespace lockstep
