#include "engine/text/pattern_dialect.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"

namespace lockstep {
namespace {

/// Unicode's White_Space. PCRE2's own \s takes U+180E as well.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";

// `tokenizers` matches by Unicode 16, and PCRE2 10.42 knows Unicode 14. The ranges are the letters,
// marks and numbers added in between, so that tokens do not depend on which PCRE2 is installed.
constexpr std::string_view kNewUppercase =
    R"(\x{1C89}\x{A7CB}-\x{A7CC}\x{A7DA}\x{A7DC}\x{10D50}-\x{10D65})";
constexpr std::string_view kNewLowercase =
    R"(\x{1C8A}\x{A7CD}\x{A7DB}\x{10D70}-\x{10D85}\x{1DF25}-\x{1DF2A})";
constexpr std::string_view kNewModifiers =
    R"(\x{10D4E}\x{10D6F}\x{16D40}-\x{16D42}\x{16D6B}-\x{16D6C}\x{1E030}-\x{1E06D}\x{1E4EB})";
constexpr std::string_view kNewOtherLetters =
    R"(\x{105C0}-\x{105F3}\x{10D4A}-\x{10D4D}\x{10D4F}\x{10EC2}-\x{10EC4}\x{1123F}-\x{11240})"
    R"(\x{11380}-\x{11389}\x{1138B}\x{1138E}\x{11390}-\x{113B5}\x{113B7}\x{113D1}\x{113D3})"
    R"(\x{11BC0}-\x{11BE0}\x{11F02}\x{11F04}-\x{11F10}\x{11F12}-\x{11F33}\x{1342F})"
    R"(\x{13441}-\x{13446}\x{13460}-\x{143FA}\x{16100}-\x{1611D}\x{16D43}-\x{16D6A}\x{18CFF})"
    R"(\x{1B132}\x{1B155}\x{1E4D0}-\x{1E4EA}\x{1E5D0}-\x{1E5ED}\x{1E5F0}\x{2B739})"
    R"(\x{2EBF0}-\x{2EE5D}\x{31350}-\x{323AF})";
constexpr std::string_view kNewMarks =
    R"(\x{897}\x{CF3}\x{ECE}\x{10D69}-\x{10D6D}\x{10EFC}-\x{10EFF}\x{11241}\x{113B8}-\x{113C0})"
    R"(\x{113C2}\x{113C5}\x{113C7}-\x{113CA}\x{113CC}-\x{113D0}\x{113D2}\x{113E1}-\x{113E2})"
    R"(\x{11F00}-\x{11F01}\x{11F03}\x{11F34}-\x{11F3A}\x{11F3E}-\x{11F42}\x{11F5A}\x{13440})"
    R"(\x{13447}-\x{13455}\x{1611E}-\x{1612F}\x{1E08F}\x{1E4EC}-\x{1E4EF}\x{1E5EE}-\x{1E5EF})";
constexpr std::string_view kNewNumbers =
    R"(\x{10D40}-\x{10D49}\x{116D0}-\x{116E3}\x{11BF0}-\x{11BF9}\x{11F50}-\x{11F59})"
    R"(\x{16130}-\x{16139}\x{16D70}-\x{16D79}\x{1CCF0}-\x{1CCF9}\x{1D2C0}-\x{1D2D3})"
    R"(\x{1E4F0}-\x{1E4F9}\x{1E5F1}-\x{1E5FA})";

struct CharacterClass {
  std::string_view escape;
  std::array<std::string_view, 5> members;
  bool negated = false;
};

constexpr std::array<CharacterClass, 9> kClasses = {{
    {R"(\s)", {kSpaces}},
    {R"(\S)", {kSpaces}, true},
    {R"(\p{L})", {R"(\p{L})", kNewUppercase, kNewLowercase, kNewModifiers, kNewOtherLetters}},
    {R"(\p{Lu})", {R"(\p{Lu})", kNewUppercase}},
    {R"(\p{Ll})", {R"(\p{Ll})", kNewLowercase}},
    {R"(\p{Lm})", {R"(\p{Lm})", kNewModifiers}},
    {R"(\p{Lo})", {R"(\p{Lo})", kNewOtherLetters}},
    {R"(\p{M})", {R"(\p{M})", kNewMarks}},
    {R"(\p{N})", {R"(\p{N})", kNewNumbers}},
}};

std::string spelled_out(const CharacterClass& found, bool in_set) {
  std::string members;
  for (const std::string_view part : found.members) {
    members += part;
  }
  if (in_set) {
    LOCKSTEP_ASSERT(!found.negated);
    return members;
  }
  return fmt::format("[{}{}]", found.negated ? "^" : "", members);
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
