#include "engine/text/bert_normalizer.h"

#include <array>

#include <utf8proc.h>

#include "engine/formats/metadata.h"
#include "engine/text/keys.h"
#include "engine/text/nfc.h"
#include "engine/text/utf8.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;

// `tokenizers` takes these classes from Unicode 8. The ranges hold every later punctuation mark,
// accent and format character, and no earlier one, so the installed utf8proc does not matter.
constexpr auto kNewerRanges = std::to_array<CodeRange>(
    {{0x5C8, 0x5C9},     {0x61D, 0x61D},     {0x7FD, 0x7FD},     {0x890, 0x8E2},
     {0x9FD, 0x9FE},     {0xA76, 0xA76},     {0xAFA, 0xAFF},     {0xB53, 0xB55},
     {0xC04, 0xC3C},     {0xC77, 0xC77},     {0xC84, 0xC84},     {0xD00, 0xD00},
     {0xD3B, 0xD3C},     {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},
     {0x180F, 0x1886},   {0x1ABF, 0x1AF0},   {0x1B4E, 0x1B4F},   {0x1B7D, 0x1B7F},
     {0x1DF6, 0x1DFB},   {0x2E43, 0x2E63},   {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},
     {0xA8FF, 0xA8FF},   {0xA9BD, 0xA9BD},   {0x10D24, 0x10F89}, {0x11070, 0x11074},
     {0x110C2, 0x110CD}, {0x111CF, 0x111CF}, {0x1123E, 0x11241}, {0x1133B, 0x1133B},
     {0x113BB, 0x1145E}, {0x11660, 0x1166C}, {0x116B9, 0x116B9}, {0x1182F, 0x11FFF},
     {0x12FF1, 0x1612F}, {0x16D6D, 0x16F4F}, {0x16FE2, 0x16FE4}, {0x1CF00, 0x1D128},
     {0x1D25B, 0x1D25C}, {0x1E000, 0x1E6F5}, {0x1E944, 0x1E95F}});

/// BERT has 0x2B820 where `tokenizers` and llama.cpp have 0x2B920.
constexpr auto kIdeographs = std::to_array<CodeRange>({{0x3400, 0x4DBF},
                                                       {0x4E00, 0x9FFF},
                                                       {0xF900, 0xFAFF},
                                                       {0x20000, 0x2A6DF},
                                                       {0x2A700, 0x2B81F},
                                                       {0x2B920, 0x2CEAF},
                                                       {0x2F800, 0x2FA1F}});

struct Capitals {
  CodeRange range;
  uint32_t first_lowercase;
};

/// It lowercases by Unicode 17. These are the capitals that utf8proc 2.8 lacks.
constexpr auto kNewerCapitals = std::to_array<Capitals>({{{0x1C89, 0x1C89}, 0x1C8A},
                                                         {{0xA7CB, 0xA7CB}, 0x264},
                                                         {{0xA7CC, 0xA7CC}, 0xA7CD},
                                                         {{0xA7CE, 0xA7CE}, 0xA7CF},
                                                         {{0xA7D2, 0xA7D2}, 0xA7D3},
                                                         {{0xA7D4, 0xA7D4}, 0xA7D5},
                                                         {{0xA7DA, 0xA7DA}, 0xA7DB},
                                                         {{0xA7DC, 0xA7DC}, 0x19B},
                                                         {{0x10D50, 0x10D65}, 0x10D70},
                                                         {{0x16EA0, 0x16EB8}, 0x16EBB}});

constexpr uint32_t kNextLine = 0x85;
constexpr uint32_t kDottedCapitalI = 0x130;
constexpr uint32_t kReplacement = 0xFFFD;

constexpr BertClass ascii_class(uint32_t code) {
  if (code == ' ' || (code >= '\t' && code <= '\r')) {
    return BertClass::kSpace;
  }
  if (code < ' ' || code == 0x7F) {
    return BertClass::kControl;
  }
  const bool is_letter = (code | 0x20U) >= 'a' && (code | 0x20U) <= 'z';
  return is_letter || (code >= '0' && code <= '9') ? BertClass::kOther : BertClass::kPunctuation;
}

BertClass class_by_category(uint32_t code) {
  switch (utf8proc_category(static_cast<utf8proc_int32_t>(code))) {
    case UTF8PROC_CATEGORY_ZS:
    case UTF8PROC_CATEGORY_ZL:
    case UTF8PROC_CATEGORY_ZP:
      return BertClass::kSpace;
    case UTF8PROC_CATEGORY_PC:
    case UTF8PROC_CATEGORY_PD:
    case UTF8PROC_CATEGORY_PS:
    case UTF8PROC_CATEGORY_PE:
    case UTF8PROC_CATEGORY_PI:
    case UTF8PROC_CATEGORY_PF:
    case UTF8PROC_CATEGORY_PO:
      return BertClass::kPunctuation;
    case UTF8PROC_CATEGORY_CC:
    case UTF8PROC_CATEGORY_CF:
    case UTF8PROC_CATEGORY_CO:
      return BertClass::kControl;
    case UTF8PROC_CATEGORY_MN:
      return BertClass::kAccent;
    default:
      return BertClass::kOther;
  }
}

/// The text that `append(code, result)` makes of each character in turn.
template <typename Append>
std::string rewritten(std::string_view text, const Append& append) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const Character character = first_character(text);
    append(character.code, result);
    text.remove_prefix(character.bytes);
  }
  return result;
}

void append_clean(uint32_t code, std::string& text) {
  const BertClass kind = bert_class(code);
  // These three are control characters as well as white space.
  if (kind == BertClass::kControl || code == '\v' || code == '\f' || code == kNextLine) {
    return;
  }
  append_character(text, kind == BertClass::kSpace ? ' ' : code);
}

void append_set_apart(uint32_t code, std::string& text) {
  const bool is_ideograph = code >= kIdeographs[0].first && is_in(kIdeographs, code);
  if (is_ideograph) {
    text += ' ';
  }
  append_character(text, code);
  if (is_ideograph) {
    text += ' ';
  }
}

void append_unless_accent(uint32_t code, std::string& text) {
  if (bert_class(code) != BertClass::kAccent) {
    append_character(text, code);
  }
}

/// Each character by itself, so a sigma at the end of a word is like any other.
void append_lowercase(uint32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code >= 'A' && code <= 'Z' ? code | 0x20U : code);
    return;
  }
  if (code == kDottedCapitalI) {
    text += "i\u0307";
    return;
  }
  for (const auto& [range, first_lowercase] : kNewerCapitals) {
    if (code >= range.first && code <= range.last) {
      append_character(text, first_lowercase + (code - range.first));
      return;
    }
  }
  append_character(text, utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
}

}  // namespace

BertClass bert_class(uint32_t code) {
  if (code < 0x80) {
    return ascii_class(code);
  }
  switch (code) {
    case kNextLine:
      return BertClass::kSpace;
    case kReplacement:
      return BertClass::kControl;
    // Unicode has since moved these four to other categories.
    case 0x166D:
    case 0x111C9:
      return BertClass::kPunctuation;
    case 0x1734:
    case 0x1171E:
      return BertClass::kAccent;
    default:
      const BertClass kind = class_by_category(code);
      return kind == BertClass::kOther || is_in(kNewerRanges, code) ? BertClass::kOther : kind;
  }
}

BertNormalizer BertNormalizer::read(const Metadata& metadata) {
  const bool lowercases = metadata.flag(keys::kLowercase).value_or(true);
  return {.cleans_text = metadata.flag(keys::kCleanText).value_or(true),
          .splits_chinese = metadata.flag(keys::kSplitChinese).value_or(true),
          .strips_accents = metadata.flag(keys::kStripAccents).value_or(lowercases),
          .lowercases = lowercases};
}

void BertNormalizer::store(Metadata& metadata) const {
  metadata.set(keys::kLowercase, lowercases);
  metadata.set(keys::kStripAccents, strips_accents);
  if (!cleans_text) {
    metadata.set(keys::kCleanText, false);
  }
  if (!splits_chinese) {
    metadata.set(keys::kSplitChinese, false);
  }
}

std::string BertNormalizer::apply(std::string_view text) const {
  std::string result = cleans_text ? rewritten(text, append_clean) : std::string(text);
  if (splits_chinese) {
    result = rewritten(result, append_set_apart);
  }
  if (strips_accents) {
    result = rewritten(to_nfd(result), append_unless_accent);
  }
  return lowercases ? rewritten(result, append_lowercase) : result;
}

}  // namespace lockstep
