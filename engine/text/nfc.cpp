#include "engine/text/nfc.h"

#include <algorithm>
#include <array>
#include <vector>

#include <utf8proc.h>

#include "engine/base/error.h"
#include "engine/text/utf8.h"

namespace lockstep {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

// `tokenizers` normalises by Unicode 9. These ranges hold every later mark and composition, which
// it leaves alone; so must we, whichever utf8proc is installed.
constexpr std::array<CodeRange, 29> kNewerRanges = {
    {{0x5C8, 0x5C9},     {0x7FD, 0x7FD},     {0x897, 0x89F},     {0x8CA, 0x8D3},
     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},
     {0x1715, 0x1715},   {0x1ABF, 0x1AFF},   {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},
     {0x105C0, 0x105FF}, {0x10D00, 0x10D8F}, {0x10E80, 0x10FAF}, {0x11070, 0x11070},
     {0x1133B, 0x1133B}, {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11839, 0x1183A},
     {0x11900, 0x11AAF}, {0x11D00, 0x11DAF}, {0x11F41, 0x11F42}, {0x16100, 0x1613F},
     {0x16D40, 0x16D7F}, {0x16FF0, 0x16FF1}, {0x1D127, 0x1D128}, {0x1D250, 0x1D281},
     {0x1E08F, 0x1E6FF}}};

/// It composes with nothing, but older versions of utf8proc swallow it after a Hangul syllable.
constexpr utf8proc_int32_t kHangulTrailingBase = 0x11A7;

bool is_inert(utf8proc_int32_t code) {
  return code == kHangulTrailingBase || is_in(kNewerRanges, code);
}

int combining_class(utf8proc_int32_t code) {
  return utf8proc_get_property(code)->combining_class;
}

void append_decomposed(utf8proc_int32_t code, CodePoints& codes) {
  std::array<utf8proc_int32_t, 4> parts{};
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
  LOCKSTEP_ASSERT(count >= 1 && count <= std::ssize(parts));
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

/// utf8proc's own ordering takes quadratic time in a run of marks.
void order_marks(CodePoints& codes) {
  const auto is_starter = [](utf8proc_int32_t code) { return combining_class(code) == 0; };
  for (auto first = codes.begin(); first != codes.end();) {
    first = std::find_if_not(first, codes.end(), is_starter);
    const auto last = std::find_if(first, codes.end(), is_starter);
    std::ranges::stable_sort(first, last, {}, combining_class);
    first = last;
  }
}

enum class Form : uint8_t { kComposed, kDecomposed };

/// Appends `codes`, which are decomposed, in that form, and empties them.
void flush(CodePoints& codes, Form form, std::string& text) {
  if (codes.size() > 1) {
    order_marks(codes);
  }
  if (codes.size() > 1 && form == Form::kComposed) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  }
  for (const utf8proc_int32_t code : codes) {
    append_character(text, code);
  }
  codes.clear();
}

std::string normalised(std::string_view text, Form form) {
  std::string result;
  result.reserve(text.size());
  CodePoints pending;
  while (!text.empty()) {
    const Character character = first_character(text);
    const auto code = static_cast<utf8proc_int32_t>(character.code);
    // No ASCII character joins what precedes it, so cutting there keeps `pending` short.
    if (code < 0x80) {
      flush(pending, form, result);
      pending.push_back(code);
    } else if (is_inert(code)) {
      flush(pending, form, result);
      append_character(result, code);
    } else {
      append_decomposed(code, pending);
    }
    text.remove_prefix(character.bytes);
  }
  flush(pending, form, result);
  return result;
}

}  // namespace

std::string to_nfc(std::string_view text) {
  return normalised(text, Form::kComposed);
}

std::string to_nfd(std::string_view text) {
  return normalised(text, Form::kDecomposed);
}

}  // namespace lockstep
