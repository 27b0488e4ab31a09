#include "engine/text/tokenizer.h"

#include <algorithm>
#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/base/strings.h"
#include "engine/base/testing.h"
#include "engine/formats/metadata.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/keys.h"
#include "engine/text/pre_tokenizer.h"
#include "engine/text/vocabulary.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;
using testing::HasSubstr;
using Strings = std::vector<std::string>;
using Tokens = std::vector<Token>;

/// Tokens 0 to 255 are the bytes. The results of the merges follow, then whatever is added.
struct TinyModel {
  explicit TinyModel(Strings rules = {}) : merges(std::move(rules)) {
    for (int byte = 0; byte < 256; ++byte) {
      add(spell_bytes(std::string(1, static_cast<char>(byte))), TokenType::kNormal);
    }
    for (const std::string& merge : merges) {
      add(join(split(merge, ' '), ""), TokenType::kNormal);
    }
  }

  Token add(const std::string& spelling, TokenType type) {
    tokens.push_back(spelling);
    types.push_back(static_cast<int32_t>(type));
    return static_cast<Token>(tokens.size() - 1);
  }

  Metadata metadata(const std::string& pre = "gpt-2") const {
    Metadata result;
    result.set(keys::kModel, std::string("gpt2"));
    result.set(keys::kPre, pre);
    result.set(keys::kTokens, tokens);
    result.set(keys::kTokenTypes, types);
    result.set(keys::kMerges, merges);
    return result;
  }

  Strings merges;
  Strings tokens;
  std::vector<int32_t> types;
};

/// The text of each token, with "|" between them.
std::string pieces(const Tokenizer& tokenizer, std::string_view text, EncodeOptions options = {}) {
  Strings result;
  for (const Token& token : tokenizer.encode(text, options)) {
    result.push_back(tokenizer.decode({&token, 1}));
  }
  return join(result, "|");
}

std::string words(std::string_view pre, std::string_view text) {
  Strings result;
  PreTokenizer(find_pre_tokenizer(pre)).split(text, [&](auto word) { result.emplace_back(word); });
  return join(result, "|");
}

/// The definition, in quadratic time.
std::string merged_plainly(const Strings& merges, const std::string& word) {
  Strings parts;
  for (const char letter : word) {
    parts.emplace_back(1, letter);
  }
  while (true) {
    auto best = merges.end();
    int64_t place = 0;
    for (int64_t i = 0; i + 1 < std::ssize(parts); ++i) {
      const auto rule = std::find(merges.begin(), best, parts[i] + " " + parts[i + 1]);
      if (rule != best) {
        best = rule;
        place = i;
      }
    }
    if (best == merges.end()) {
      return join(parts, "|");
    }
    parts[place] += parts[place + 1];
    parts.erase(parts.begin() + place + 1);
  }
}

TEST(ByteAlphabet, IsThatOfGpt2) {
  EXPECT_EQ(spell_bytes(std::string("\0 \na\x7F\xA0\xA1\xAD\xFF", 9)), "ĀĠĊaġł¡Ńÿ");
  EXPECT_EQ(unspell_bytes("ĠaÃ©"), " aé");
  for (const char* outside : {" ", "ń", "中", "\xC4"}) {
    EXPECT_EQ(unspell_bytes(outside), std::nullopt) << outside;
  }
}

TEST(PreTokenizer, CutsAsEachFamilyDoes) {
  const std::string text = "It's  12345 (OK)!\n\nI'LL";
  EXPECT_EQ(words("gpt-2", text), "It|'s| | 12345| (|OK|)!|\n|\n|I|'|LL");
  EXPECT_EQ(words("smollm", text), "It|'s|  |1|2|3|4|5| (|OK|)!|\n|\n|I|'|LL");
  EXPECT_EQ(words("llama-bpe", text), "It|'s| | |123|45| (|OK|)!\n\n|I|'LL");
  EXPECT_EQ(words("qwen2", text), "It|'s| | |1|2|3|4|5| (|OK|)!\n\n|I|'LL");
  EXPECT_EQ(words("tekken", "HTTPServer camelCase!\n/x"), "HTTPServer| camel|Case|!\n/|x");
  EXPECT_EQ(words("llama3", text), words("llama-bpe", text));
}

TEST(PreTokenizer, HasTheCharacterClassesOfHuggingFace) {
  EXPECT_EQ(words("gpt-2", ".\u180E\x1C."), ".\u180E\x1C.");
  EXPECT_EQ(words("gpt-2", ".\xC2\x85.\u3000."), ".|\xC2\x85|.|\u3000|.");
  EXPECT_EQ(words("smollm", "½Ⅷ٣三四"), "½|Ⅷ|٣|三四");
  // A letter of Unicode 15, a digit of Unicode 16 and a digit of Unicode 17.
  EXPECT_EQ(words("gpt-2", "a\U00031350.1\U00010D40"), "a\U00031350|.|1\U00010D40");
  EXPECT_EQ(words("smollm", ".\U00011DE0."), ".|\U00011DE0|.");
}

TEST(Tokenizer, MergesByRankThenFromTheLeftAndWithinWords) {
  const Tokenizer tokenizer(TinyModel({"b c", "a b", "a a", "Ġ a", "c Ġ"}).metadata());
  EXPECT_EQ(pieces(tokenizer, "abc"), "a|bc");
  EXPECT_EQ(pieces(tokenizer, "aaa"), "aa|a");
  EXPECT_EQ(pieces(tokenizer, "c a"), "c| a");
  EXPECT_EQ(tokenizer.encode(""), Tokens{});
}

TEST(Tokenizer, MergesAsTheDefinitionDoesUnderRandomRules) {
  for (uint32_t seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    Strings parts = {"a", "b", "c"};
    Strings merges;
    while (merges.size() < 20) {
      const std::string left = parts[random() % parts.size()];
      const Strings pair = {left, parts[random() % parts.size()]};
      if (std::count(merges.begin(), merges.end(), join(pair, " ")) == 0) {
        const auto rank = static_cast<int64_t>(random() % (merges.size() + 1));
        merges.insert(merges.begin() + rank, join(pair, " "));
        parts.push_back(join(pair, ""));
      }
    }
    std::string word(200, ' ');
    std::generate(word.begin(), word.end(), [&] { return "abc"[random() % 3]; });
    EXPECT_EQ(pieces(Tokenizer(TinyModel(merges).metadata()), word), merged_plainly(merges, word))
        << "seed " << seed;
  }
}

TEST(Tokenizer, TakesAWholeWordOnlyWhereMergesAreIgnored) {
  TinyModel model({"a b"});
  model.add("abc", TokenType::kNormal);
  EXPECT_EQ(pieces(Tokenizer(model.metadata("gpt-2")), "abc"), "ab|c");
  EXPECT_EQ(pieces(Tokenizer(model.metadata("llama-bpe")), "abc.abcd"), "abc|.|ab|c|d");
}

TEST(Tokenizer, DropsAByteThatHasNoTokenAndMergesAcrossIt) {
  TinyModel model({". ,"});
  model.types[4] = static_cast<int32_t>(TokenType::kUnused);
  EXPECT_EQ(pieces(Tokenizer(model.metadata()), ".\x04,"), ".,");
}

TEST(Tokenizer, FindsTheLeftmostThenLongestAddedToken) {
  TinyModel model;
  model.add("<a>", TokenType::kUserDefined);
  model.add("<a> <b>", TokenType::kControl);
  model.add("> é", TokenType::kUserDefined);
  model.add("[PAD]", TokenType::kUnused);
  const Tokenizer tokenizer(model.metadata());
  EXPECT_EQ(pieces(tokenizer, "<<a> <b><a> <"), "<|<a> <b>|<a>| |<");
  EXPECT_EQ(pieces(tokenizer, "<a> <b> é", {.parse_special = false}), "<a>| |<|b|> é");
  EXPECT_EQ(pieces(tokenizer, "[PAD]"), "[|P|A|D|]");
  EXPECT_EQ(tokenizer.decode(Tokens{'x', 259, 260, -1}), "x");
}

TEST(Tokenizer, AddsBosAndEosOnlyWhenAskedAndNeverASecondBos) {
  TinyModel model;
  const Token bos = model.add("<s>", TokenType::kControl);
  const Token eos = model.add("</s>", TokenType::kControl);
  Metadata metadata = model.metadata();
  metadata.set(keys::kBos, bos);
  metadata.set(keys::kEos, eos);
  metadata.set(keys::kOtherEnds[0], Token{'.'});
  EXPECT_EQ(Tokenizer(metadata).bos(), bos);
  EXPECT_EQ(pieces(Tokenizer(metadata), "x"), "x");

  metadata.set(keys::kPre, std::string("llama-bpe"));
  EXPECT_TRUE(Tokenizer(metadata).adds_bos());
  metadata.set(keys::kAddBos, false);
  EXPECT_FALSE(Tokenizer(metadata).adds_bos());

  metadata.set(keys::kAddBos, true);
  metadata.set(keys::kAddEos, true);
  const Tokenizer tokenizer(metadata);
  EXPECT_EQ(pieces(tokenizer, ""), "<s>|</s>");
  EXPECT_EQ(pieces(tokenizer, "x"), "<s>|x|</s>");
  EXPECT_EQ(pieces(tokenizer, "<s>x"), "<s>|x|</s>");
  EXPECT_EQ(pieces(tokenizer, "x", {.add_special = false}), "x");
  EXPECT_TRUE(tokenizer.ends_text(eos) && tokenizer.ends_text('.'));
  EXPECT_FALSE(tokenizer.ends_text(bos));
}

TEST(Tokenizer, DecodesWhatItEncoded) {
  const std::string text = std::string("\0\x7F", 2) + " naïve\t中文 👩‍👧\r\n\U0010FFFF  ";
  for (const std::string& pre : pre_tokenizer_names()) {
    const Tokenizer tokenizer(TinyModel({"Ã ¯", "Ġ Ġ"}).metadata(pre));
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), text) << pre;
  }
}

TEST(Tokenizer, TakesAWordOfAMegabyte) {
  constexpr size_t kBytes = 1 << 20;
  for (const std::string& pre : pre_tokenizer_names()) {
    const Tokenizer tokenizer(TinyModel({"a a", "aa aa", "Ġ Ġ"}).metadata(pre));
    EXPECT_TRUE(tokenizer.encode(std::string(kBytes, 'a')) == Tokens(kBytes / 4, 257)) << pre;
    EXPECT_TRUE(tokenizer.encode(std::string(kBytes, ' ')) == Tokens(kBytes / 2, 258)) << pre;
  }
}

TEST(Tokenizer, ComposesAMegabyteOfMarks) {
  std::string text = "e";
  std::string below;
  std::string above;
  for (int i = 0; i < 1 << 18; ++i) {
    text += "\u0301\u0316";
    below += "\u0316";
    above += i > 0 ? "\u0301" : "";
  }
  const Tokenizer tokenizer(TinyModel().metadata("qwen2"));
  EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text)) == "\u00E9" + below + above);
}

TEST(Tokenizer, GivesTheOffsetOfWhatIsNotUtf8) {
  const Tokenizer tokenizer(TinyModel().metadata());
  for (const std::string bad : {"\x80", "\xE9 ", "\xE4\xB8", "\xC0\xAF", "\xE0\x9F\xBF",
                                "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xFF"}) {
    EXPECT_THAT(refusal([&] { tokenizer.encode("aé" + bad); }), HasSubstr("at offset 3 "));
  }
}

TEST(Tokenizer, RefusesWhatItWouldHaveToGuess) {
  const std::vector<std::tuple<std::string, MetadataValue, std::string>> cases = {
      {keys::kModel, std::string("t5"), R"("t5" (known: gpt2)"},
      {keys::kPre, std::string("default"), R"("default" (known: gpt-2, smollm)"},
      {keys::kTokens, Strings{}, "missing or empty"},
      {keys::kTokenTypes, std::vector<int32_t>{1}, "1 types for 256 tokens"},
      {keys::kTokenTypes, std::vector<int32_t>(256, 7), "unknown type 7"},
      {keys::kMerges, Strings{"ab"}, "merge 0: expected two tokens"},
      {keys::kMerges, Strings{"a b"}, R"(merge 0: "ab" is not in the vocabulary)"},
      {keys::kEos, uint32_t{256}, "token 256 is outside the vocabulary"},
      {keys::kAddBos, true, "names no such token"},
  };
  for (const auto& [key, value, expected] : cases) {
    Metadata metadata = TinyModel().metadata();
    metadata.set(key, value);
    EXPECT_THAT(refusal([&] { return Tokenizer(metadata); }), HasSubstr(expected));
  }
}

TEST(Tokenizer, NamesAMissingKey) {
  const Metadata complete = TinyModel().metadata();
  for (const std::string missing : {keys::kModel, keys::kPre, keys::kTokens, keys::kMerges}) {
    Metadata metadata;
    for (const auto& [key, value] : complete.entries()) {
      metadata.set(key == missing ? "other" : key, value);
    }
    EXPECT_THAT(refusal([&] { return Tokenizer(metadata); }), HasSubstr(missing + " is missing"));
  }
}

}  // namespace
}  // namespace lockstep
