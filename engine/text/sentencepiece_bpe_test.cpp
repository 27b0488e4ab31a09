#include "engine/text/sentencepiece_bpe.h"

#include <limits>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/base/strings.h"
#include "engine/base/testing.h"
#include "engine/formats/metadata.h"
#include "engine/text/keys.h"
#include "engine/text/vocabulary.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;
using testing::HasSubstr;
using Scored = std::vector<std::pair<std::string, float>>;

/// Three control tokens, the bytes, "▁", and then `pieces`. No letter has a token unless given one.
Metadata scored_model(const Scored& pieces) {
  std::vector<std::string> tokens = {"<unk>", "<s>", "</s>"};
  std::vector<int32_t> types(tokens.size(), static_cast<int32_t>(TokenType::kControl));
  for (int byte = 0; byte < 256; ++byte) {
    tokens.push_back(byte_piece(static_cast<uint8_t>(byte)));
  }
  types.resize(tokens.size(), static_cast<int32_t>(TokenType::kByte));
  tokens.emplace_back(kSpaceMark);
  std::vector<float> scores(tokens.size());
  for (const auto& [piece, score] : pieces) {
    tokens.push_back(piece);
    scores.push_back(score);
  }
  types.resize(tokens.size(), static_cast<int32_t>(TokenType::kNormal));
  Metadata metadata;
  metadata.set(keys::kModel, std::string(kSentencePieceBpe));
  metadata.set(keys::kTokens, tokens);
  metadata.set(keys::kTokenTypes, types);
  metadata.set(keys::kScores, scores);
  return metadata;
}

std::string spellings(const Metadata& metadata, std::string_view text) {
  std::vector<std::string> result;
  for (const Token token : Tokenizer(metadata).encode(text, {.add_special = false})) {
    result.push_back(metadata.texts(keys::kTokens)->at(token));
  }
  return join(result, "|");
}

TEST(SentencePiece, MergesByScoreThenFromTheLeft) {
  const Metadata model = scored_model({{"ab", -2}, {"bc", -1}, {"cd", -1}, {"▁a", -3}});
  EXPECT_EQ(spellings(model, "abc"), "▁a|bc");
  EXPECT_EQ(spellings(model, "bcd"), "▁|bc|<0x64>");
  EXPECT_EQ(spellings(model, "é\n"), "▁|<0xC3>|<0xA9>|<0x0A>");
}

TEST(SentencePiece, PrefersAListOfMergesToScores) {
  Metadata model = scored_model({{"a", 0}, {"b", 0}, {"c", 0}, {"ab", 0}, {"bc", 0}});
  EXPECT_EQ(spellings(model, "abc"), "▁|ab|c");
  model.set(keys::kMerges, std::vector<std::string>{"b c", "a b"});
  EXPECT_EQ(spellings(model, "abc"), "▁|a|bc");
}

TEST(SentencePiece, PutsASpaceAfterEachAddedToken) {
  Metadata model = scored_model({{"a", 0}});
  EXPECT_EQ(spellings(model, "a</s></s>a</s> a"), "▁|a|</s>|</s>|▁|a|</s>|▁|▁|a");
  EXPECT_EQ(spellings(model, ""), "");
  model.set(keys::kAddSpacePrefix, false);
  EXPECT_EQ(spellings(model, "a</s>a"), "a|</s>|a");
}

TEST(SentencePiece, NeedsOnlyItsTokens) {
  Metadata model = scored_model({{"▁a", 0}});
  model.erase(keys::kScores);
  model.erase(keys::kTokenTypes);
  const Tokenizer tokenizer(model);
  EXPECT_EQ(tokenizer.encode("a\n"), (std::vector<Token>{1, 260, 3 + '\n'}));
  EXPECT_EQ(tokenizer.decode(std::vector<Token>{260, 3 + '\n'}), " a\n");
  EXPECT_TRUE(tokenizer.ends_text(2));
}

TEST(SentencePiece, DecodesWhatItEncodedAfterOneSpace) {
  const std::string text = std::string("\0", 1) + "  naïve\t中文 👩‍👧 <0x41>\r\n";
  const Tokenizer tokenizer(scored_model({{"▁▁", 0}, {"中文", 0}}));
  EXPECT_EQ(tokenizer.decode(tokenizer.encode(text, {.add_special = false})), " " + text);
}

TEST(SentencePiece, RefusesBadKeys) {
  const std::vector<std::tuple<std::string, MetadataValue, std::string>> cases = {
      {keys::kScores, std::vector<float>{1}, "1 scores for 260 tokens"},
      {keys::kScores, std::vector(260, std::numeric_limits<float>::quiet_NaN()), "not a number"},
      {keys::kPrependScheme, std::string("last"), "known: first, always"},
      {keys::kRemoveExtraSpaces, true, "is not supported"},
      {keys::kUnknown, uint32_t{260}, "outside the vocabulary"},
  };
  for (const auto& [key, value, expected] : cases) {
    Metadata metadata = scored_model({});
    metadata.set(key, value);
    EXPECT_THAT(refusal([&] { return Tokenizer(metadata); }), HasSubstr(expected));
  }
}

}  // namespace
}  // namespace lockstep
