#include "engine/text/tiktoken_file.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/flat_map.h"
#include "engine/text/literal_set.h"

namespace lockstep {
namespace {

using Ranks = FlatMap<std::string_view, Token>;

constexpr Token kNoRank = std::numeric_limits<Token>::max();

std::optional<std::string> from_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  uint32_t count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) {
      return std::nullopt;
    }
    bits = (bits << 6U) | static_cast<uint32_t>(value);
    count += 6;
    if (count >= 8) {
      count -= 8;
      bytes += static_cast<char>(bits >> count);
    }
  }
  return bytes;
}

/// The bytes of each token, by rank.
std::vector<std::string> parse_tokens(const std::string& text) {
  std::vector<std::string> lines = split(text, '\n');
  std::erase_if(lines, [](const std::string& line) { return line.empty() || line == "\r"; });
  std::vector<std::string> tokens(lines.size());
  for (std::string_view line : lines) {
    line.remove_suffix(line.ends_with('\r') ? 1 : 0);
    const size_t space = line.find(' ');
    std::optional<std::string> bytes = from_base64(line.substr(0, space));
    const std::optional<int64_t> rank = parse_integer(line.substr(space + 1));
    if (space == std::string_view::npos || !bytes || !rank || bytes->empty() ||
        bytes->size() > kLongestLiteral) {
      refuse(R"(expected a token of 1 to {} bytes in base64 and its rank, got "{}")",
             kLongestLiteral, printable(line));
    }
    if (*rank < 0 || *rank >= std::ssize(tokens) || !tokens[*rank].empty()) {
      refuse("rank {} is repeated, or outside the {} tokens", *rank,
             with_commas(std::ssize(tokens)));
    }
    tokens[*rank] = std::move(*bytes);
  }
  return tokens;
}

/// tiktoken joins the two neighbours whose sum has the lowest rank. Wherever it makes `token`, the
/// last step is the one that it takes on the token's own bytes, so one rule for a token is enough.
/// Gives the bytes on the left of that step, or nothing if the steps never make the token.
std::optional<size_t> last_cut(std::string_view token, const Ranks& ranks) {
  struct Part {
    size_t start;
    Token rank_with_next;
  };
  std::vector<Part> parts(token.size());
  const auto rank_again = [&](size_t at) {
    const size_t end = at + 2 < parts.size() ? parts[at + 2].start : token.size();
    const std::string_view sum = token.substr(parts[at].start, end - parts[at].start);
    const Token* rank = at + 1 < parts.size() ? ranks.find(sum) : nullptr;
    parts[at].rank_with_next = rank != nullptr ? *rank : kNoRank;
  };
  for (size_t at = parts.size(); at-- > 0;) {
    parts[at].start = at;
    rank_again(at);
  }
  while (parts.size() > 2) {
    const auto lowest = std::ranges::min_element(parts, {}, &Part::rank_with_next);
    if (lowest->rank_with_next == kNoRank) {
      return std::nullopt;
    }
    const auto at = static_cast<size_t>(lowest - parts.begin());
    parts.erase(lowest + 1);
    rank_again(at);
    if (at > 0) {
      rank_again(at - 1);
    }
  }
  return parts.size() == 2 ? std::optional(parts[1].start) : std::nullopt;
}

Ranks ranks_of(const std::vector<std::string>& tokens) {
  Ranks ranks(tokens.size());
  for (Token rank = 0; rank < std::ssize(tokens); ++rank) {
    if (const Token first = ranks.insert(tokens[rank], rank); first != rank) {
      refuse("ranks {} and {} have the same bytes", first, rank);
    }
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (ranks.find(std::string(1, static_cast<char>(byte))) == nullptr) {
      refuse("there is no token for byte 0x{:02x}", byte);
    }
  }
  return ranks;
}

}  // namespace

TiktokenFile read_tiktoken(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  return with_context(path.string(), [&] {
    const std::vector<std::string> tokens = parse_tokens(text);
    const Ranks ranks = ranks_of(tokens);
    TiktokenFile file;
    for (const std::string_view token : tokens) {
      file.tokens.push_back(spell_bytes(token));
      if (const std::optional<size_t> cut = last_cut(token, ranks)) {
        file.merges.push_back(spell_bytes(token.substr(0, *cut)) + ' ' +
                              spell_bytes(token.substr(*cut)));
      }
    }
    return file;
  });
}

}  // namespace lockstep
