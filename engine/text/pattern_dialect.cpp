#include "engine/text/pattern_dialect.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"

namespace lockstep {
namespace {

/// Unicode's White_Space. PCRE2's own \s takes U+180E as well.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";

// `tokenizers` matches by Unicode 16, and PCRE2 10.42 knows Unicode 14. The ranges are the letters
// and numbers added in between, so that tokens do not depend on which PCRE2 is installed.
constexpr std::string_view kLetters =
    R"(\p{L}\x{1C89}-\x{1C8A}\x{A7CB}-\x{A7CD}\x{A7DA}-\x{A7DC}\x{105C0}-\x{105F3})"
    R"(\x{10D4A}-\x{10D65}\x{10D6F}-\x{10D85}\x{10EC2}-\x{10EC4}\x{1123F}-\x{11240})"
    R"(\x{11380}-\x{11389}\x{1138B}\x{1138E}\x{11390}-\x{113B5}\x{113B7}\x{113D1}\x{113D3})"
    R"(\x{11BC0}-\x{11BE0}\x{11F02}\x{11F04}-\x{11F10}\x{11F12}-\x{11F33}\x{1342F})"
    R"(\x{13441}-\x{13446}\x{13460}-\x{143FA}\x{16100}-\x{1611D}\x{16D40}-\x{16D6C}\x{18CFF})"
    R"(\x{1B132}\x{1B155}\x{1DF25}-\x{1DF2A}\x{1E030}-\x{1E06D}\x{1E4D0}-\x{1E4EB})"
    R"(\x{1E5D0}-\x{1E5ED}\x{1E5F0}\x{2B739}\x{2EBF0}-\x{2EE5D}\x{31350}-\x{323AF})";
constexpr std::string_view kNumbers =
    R"(\p{N}\x{10D40}-\x{10D49}\x{116D0}-\x{116E3}\x{11BF0}-\x{11BF9}\x{11F50}-\x{11F59})"
    R"(\x{16130}-\x{16139}\x{16D70}-\x{16D79}\x{1CCF0}-\x{1CCF9}\x{1D2C0}-\x{1D2D3})"
    R"(\x{1E4F0}-\x{1E4F9}\x{1E5F1}-\x{1E5FA})";

struct CharacterClass {
  std::string_view escape;
  std::string_view members;
  bool negated = false;
};

constexpr std::array<CharacterClass, 4> kClasses = {{
    {R"(\s)", kSpaces},
    {R"(\S)", kSpaces, true},
    {R"(\p{L})", kLetters},
    {R"(\p{N})", kNumbers},
}};

std::string spelled_out(const CharacterClass& found, bool in_set) {
  if (in_set) {
    LOCKSTEP_ASSERT(!found.negated);
    return std::string(found.members);
  }
  return fmt::format("[{}{}]", found.negated ? "^" : "", found.members);
}

}  // namespace

std::string to_pcre2_dialect(std::string_view pattern) {
  std::string result;
  bool in_set = false;
  while (!pattern.empty()) {
    const auto begins_here = [&](const auto& known) { return pattern.starts_with(known.escape); };
    const auto* found = std::find_if(kClasses.begin(), kClasses.end(), begins_here);
    if (found != kClasses.end()) {
      result += spelled_out(*found, in_set);
      pattern.remove_prefix(found->escape.size());
      continue;
    }
    const std::string_view item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    if (item == "[" || item == "]") {
      in_set = item == "[";
    }
    result += item;
    pattern.remove_prefix(item.size());
  }
  return result;
}

}  // namespace lockstep
