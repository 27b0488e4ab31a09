#include "engine/text/pattern_dialect.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"

namespace lockstep {
namespace {

/// Unicode's White_Space. PCRE2's own \s takes U+180E as well.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";

// `tokenizers` matches by Unicode 16, and PCRE2 10.42 knows Unicode 14. The ranges are the
// characters added in between, so that tokens do not depend on which PCRE2 is installed.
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
constexpr std::string_view kNewPunctuation =
    R"(\x{1B4E}-\x{1B4F}\x{1B7F}\x{10D6E}\x{113D4}-\x{113D5}\x{113D7}-\x{113D8})"
    R"(\x{11B00}-\x{11B09}\x{11BE1}\x{11F43}-\x{11F4F}\x{16D6D}-\x{16D6F}\x{1E5FF})";
constexpr std::string_view kNewSymbols =
    R"(\x{2427}-\x{2429}\x{2FFC}-\x{2FFF}\x{31E4}-\x{31E5}\x{31EF}\x{10D8E}-\x{10D8F})"
    R"(\x{1CC00}-\x{1CCEF}\x{1CD00}-\x{1CEB3}\x{1F6DC}\x{1F774}-\x{1F776}\x{1F77B}-\x{1F77F})"
    R"(\x{1F7D9}\x{1F8B2}-\x{1F8BB}\x{1F8C0}-\x{1F8C1}\x{1FA75}-\x{1FA77}\x{1FA87}-\x{1FA89})"
    R"(\x{1FA8F}\x{1FAAD}-\x{1FAAF}\x{1FABB}-\x{1FABF}\x{1FAC6}\x{1FACE}-\x{1FACF})"
    R"(\x{1FADA}-\x{1FADC}\x{1FADF}\x{1FAE8}-\x{1FAE9}\x{1FAF7}-\x{1FAF8}\x{1FBCB}-\x{1FBEF})";

/// The whole script. PCRE2's own \p{Han} also takes the punctuation that is used with it.
constexpr std::string_view kHan =
    R"(\x{2E80}-\x{2E99}\x{2E9B}-\x{2EF3}\x{2F00}-\x{2FD5}\x{3005}\x{3007}\x{3021}-\x{3029})"
    R"(\x{3038}-\x{303B}\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FA6D}\x{FA70}-\x{FAD9})"
    R"(\x{16FE2}-\x{16FE3}\x{16FF0}-\x{16FF1}\x{20000}-\x{2A6DF}\x{2A700}-\x{2B739})"
    R"(\x{2B740}-\x{2B81D}\x{2B820}-\x{2CEA1}\x{2CEB0}-\x{2EBE0}\x{2EBF0}-\x{2EE5D})"
    R"(\x{2F800}-\x{2FA1D}\x{30000}-\x{3134A}\x{31350}-\x{323AF})";

struct CharacterClass {
  std::string_view escape;
  std::array<std::string_view, 5> members;
  bool negated = false;
};

constexpr std::array<CharacterClass, 12> kClasses = {{
    {R"(\s)", {kSpaces}},
    {R"(\S)", {kSpaces}, true},
    {R"(\p{L})", {R"(\p{L})", kNewUppercase, kNewLowercase, kNewModifiers, kNewOtherLetters}},
    {R"(\p{Lu})", {R"(\p{Lu})", kNewUppercase}},
    {R"(\p{Ll})", {R"(\p{Ll})", kNewLowercase}},
    {R"(\p{Lm})", {R"(\p{Lm})", kNewModifiers}},
    {R"(\p{Lo})", {R"(\p{Lo})", kNewOtherLetters}},
    {R"(\p{M})", {R"(\p{M})", kNewMarks}},
    {R"(\p{N})", {R"(\p{N})", kNewNumbers}},
    {R"(\p{P})", {R"(\p{P})", kNewPunctuation}},
    {R"(\p{S})", {R"(\p{S})", kNewSymbols}},
    {R"(\p{Han})", {kHan}},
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

/// PCRE2 has no intersection of sets, so `[A&&[^B]]` becomes `(?:(?![B])[A])`.
std::string without_intersections(std::string pattern) {
  constexpr std::string_view kExcept = "&&[^";
  for (size_t at = pattern.find(kExcept); at != std::string::npos; at = pattern.find(kExcept)) {
    const size_t open = pattern.rfind('[', at);
    const size_t excluded = at + kExcept.size();
    const size_t close = pattern.find("]]", excluded);
    LOCKSTEP_ASSERT(open != std::string::npos && close != std::string::npos);
    pattern.replace(open, close + 2 - open,
                    fmt::format("(?:(?![{}]){}])", pattern.substr(excluded, close - excluded),
                                pattern.substr(open, at - open)));
  }
  return pattern;
}

std::string with_classes_spelled_out(std::string_view pattern) {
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

}  // namespace

std::string to_pcre2_dialect(std::string_view pattern) {
  return with_classes_spelled_out(without_intersections(std::string(pattern)));
}

}  // namespace lockstep
