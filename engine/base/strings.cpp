#include "engine/base/strings.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <numeric>

#include "engine/base/error.h"

namespace lockstep {
namespace {

constexpr size_t kLongestQuote = 80;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j] ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
}

/// The bytes of the UTF-8 character that `text` starts with; zero if it is cut short or no
/// character.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) {
    return 1;
  }
  const auto length = static_cast<size_t>(std::countl_one(lead));
  const auto continues = [](char letter) {
    return (static_cast<unsigned char>(letter) & 0xC0U) == 0x80U;
  };
  const bool whole = lead >= 0xC2 && lead <= 0xF4 && length <= text.size() &&
                     std::ranges::all_of(text.substr(1, length - 1), continues);
  return whole ? length : 0;
}

}  // namespace

std::string with_commas(int64_t number) {
  std::string text = std::to_string(number);
  const int64_t first_digit = number < 0 ? 1 : 0;
  for (int64_t at = std::ssize(text) - 3; at > first_digit; at -= 3) {
    text.insert(static_cast<size_t>(at), ",");
  }
  return text;
}

std::string human_bytes(int64_t bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) {
    return fmt::format("{} bytes", bytes);
  }
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) {
    amount /= 1024;
  }
  return fmt::format("{:.1f} {}", amount, kUnits[unit]);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') {
      letter = static_cast<char>(letter - 'A' + 'a');
    }
  }
  return lower;
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    if (shown.size() >= kLongestQuote) {
      return shown + "...";
    }
    const auto byte = static_cast<unsigned char>(text[0]);
    const size_t length = byte < 0x20 || byte == 0x7F ? 0 : character_length(text);
    shown += length > 0 ? std::string(text.substr(0, length)) : fmt::format("\\x{:02x}", byte);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return shown;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (true) {
    const size_t end = text.find(separator);
    pieces.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) {
      return pieces;
    }
    text.remove_prefix(end + 1);
  }
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < pieces.size(); ++i) {
    text += i == 0 ? "" : separator;
    text += pieces[i];
  }
  return text;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size()) {
    return std::nullopt;
  }
  return value;
}

void refuse_unknown(std::string_view what, std::string_view word,
                    const std::vector<std::string>& known) {
  const std::string typed = lowercase(word.substr(0, kLongestQuote));
  std::string hint;
  size_t nearest = std::min<size_t>(3, (typed.size() + 2) / 2);
  for (const std::string& candidate : known) {
    const size_t distance = edit_distance(typed, candidate);
    if (distance < nearest) {
      nearest = distance;
      hint = fmt::format("did you mean \"{}\"? ", candidate);
    }
  }
  refuse("unknown {} \"{}\" ({}known: {})", what, printable(word), hint, join(known));
}

}  // namespace lockstep
