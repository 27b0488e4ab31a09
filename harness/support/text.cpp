#include "harness/support/text.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <set>
#include <sstream>

#include <fmt/core.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "harness/support/json.h"

namespace lockstep {
namespace {

std::string markdown_row(const std::vector<std::string>& cells) {
  std::string line = "|";
  for (const std::string& cell : cells) {
    line += fmt::format(" {} |", escape_markdown(cell));
  }
  return line + '\n';
}

std::string home_folder() {
  const char* home = std::getenv("HOME");
  const std::string folder = home != nullptr ? home : "";
  return folder.substr(0, folder.find_last_not_of('/') + 1);
}

}  // namespace

std::string Table::to_text() const {
  std::vector<std::vector<std::string>> lines = rows;
  lines.insert(lines.begin(), header);
  std::vector<size_t> widths(header.size());
  for (const std::vector<std::string>& cells : lines) {
    for (size_t column = 0; column < cells.size(); ++column) {
      widths[column] = std::max(widths[column], cells[column].size());
    }
  }
  std::string text;
  for (const std::vector<std::string>& cells : lines) {
    std::string line;
    for (size_t column = 0; column < cells.size(); ++column) {
      const std::string padding(widths[column] - cells[column].size(), ' ');
      line += column < left_aligned ? fmt::format("  {}{}", cells[column], padding)
                                    : fmt::format("  {}{}", padding, cells[column]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string Table::to_markdown() const {
  std::string text = markdown_row(header) + "|";
  for (size_t column = 0; column < header.size(); ++column) {
    text += column < left_aligned ? "---|" : "--:|";
  }
  text += '\n';
  for (const std::vector<std::string>& cells : rows) {
    text += markdown_row(cells);
  }
  return text;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); !from.empty() && at != std::string::npos;
       at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string with_home_spelt(const std::string& text) {
  const std::string home = home_folder();
  std::string spelt;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool starts_path =
        at == 0 || std::string_view("=,:").find(text[at - 1]) != std::string_view::npos;
    const bool is_home =
        text[at] == '~' && starts_path && (at + 1 == text.size() || text[at + 1] == '/');
    spelt += is_home && !home.empty() ? home : text.substr(at, 1);
  }
  return spelt;
}

std::string with_home_as_tilde(const std::string& text) {
  const std::string home = home_folder();
  return home.size() > 1 ? replaced(text, home + "/", "~/") : text;
}

std::vector<std::string> list_words(std::string text, bool spaces_separate) {
  const auto trimmed = [](const std::string& piece) {
    const size_t first = std::min(piece.find_first_not_of(" \t\n"), piece.size());
    return piece.substr(first, piece.find_last_not_of(" \t\n") + 1 - first);
  };
  text = trimmed(text);
  while (text.starts_with('[') && text.ends_with(']')) {
    text = text.substr(1, text.size() - 2);
  }
  text = trimmed(text);
  if (text.size() > 1 && text.ends_with(',')) {
    text.pop_back();
  }
  std::vector<std::string> words;
  for (const std::string& piece : split(text, ',')) {
    if (!spaces_separate || trimmed(piece).empty()) {
      words.push_back(trimmed(piece));
      continue;
    }
    std::istringstream stream(replaced(piece, " - ", "-"));
    words.insert(words.end(), std::istream_iterator<std::string>(stream), {});
  }
  return words;
}

std::string escape_markdown(const std::string& text) {
  constexpr std::string_view kActive = "\\`*_[]<>|&~$!#";
  std::string escaped;
  for (const char letter : valid_utf8(with_home_as_tilde(text))) {
    if (kActive.find(letter) != std::string_view::npos) {
      escaped += '\\';
    }
    escaped += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
  }
  return escaped;
}

std::string listed(const std::vector<std::string>& words) {
  return words.size() < 2
             ? join(words)
             : fmt::format("{} and {}", join({words.begin(), words.end() - 1}), words.back());
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::vector<std::string> ranges_of(std::span<const int64_t> numbers) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) {
      ++last;
    }
    ranges.push_back(first == last ? std::to_string(numbers[first])
                                   : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return ranges;
}

std::vector<int64_t> parse_ranges(const std::string& text, int64_t largest) {
  std::set<int64_t> numbers;
  for (const std::string& range : split(text, ',')) {
    const std::vector<std::string> ends = split(range, '-');
    const int64_t first = parse_integer(ends.front()).value_or(0);
    const int64_t last = parse_integer(ends.back()).value_or(0);
    if (ends.size() > 2 || first < 1 || last < first || last > largest) {
      refuse("expected a number or a range such as 1-8, within 1 to {}, got \"{}\"",
             with_commas(largest), printable(range));
    }
    for (int64_t number = first; number <= last; ++number) {
      numbers.insert(number);
    }
  }
  return {numbers.begin(), numbers.end()};
}

}  // namespace lockstep
