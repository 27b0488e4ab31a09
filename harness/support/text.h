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

/// Each `from` in it becomes `to`.
std::string replaced(std::string text, std::string_view from, std::string_view to);

/// With the home folder for each ~ that starts a path, as in "~/a" or "blas-library=~/a.so".
std::string with_home_spelt(const std::string& text);
/// The reverse, for text that others may read.
std::string with_home_as_tilde(const std::string& text);

/// The items of "1,2", "1, 2" or "[1, 2]"; and if `spaces_separate`, of "1 2".
std::vector<std::string> list_words(std::string text, bool spaces_separate);

/// `text` with nothing left in it that Markdown or HTML would act on, and no home folder.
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
    add(indented + '\n', with_home_as_tilde(indented) + '\n');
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
