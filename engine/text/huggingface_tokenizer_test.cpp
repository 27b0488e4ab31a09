#include "engine/text/huggingface_tokenizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/base/file.h"
#include "engine/base/testing.h"
#include "engine/text/keys.h"
#include "engine/text/tokenizer.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;
using testing::HasSubstr;
using Strings = std::vector<std::string>;

/// The JSON text of each part of a tokenizer.json.
struct Parts {
  std::string normalizer = "null";
  std::string pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": false})";
  std::string post_processor = R"({"type": "ByteLevel", "add_prefix_space": true})";
  std::string decoder = R"({"type": "ByteLevel"})";
  std::string options = R"("dropout": null, "end_of_word_suffix": "")";
  std::string vocab = R"({"a": 0, "b": 1, "ab": 2, "<s>": 3})";
  std::string merges = R"(["a b"])";
  std::string added = R"({"id": 3, "content": "<s>", "special": true},
                         {"id": 4, "content": "<u>", "special": false})";
};

std::string sequence(const std::string& first, const std::string& second) {
  return fmt::format(R"({{"type": "Sequence", "pretokenizers": [{}, {}]}})", first, second);
}

std::string split_then_bytes(const std::string& pattern, const std::string& behavior = "Isolated") {
  return sequence(
      fmt::format(R"({{"type": "Split", "pattern": {{"Regex": "{}"}}, "behavior": "{}"}})", pattern,
                  behavior),
      R"({"type": "ByteLevel", "use_regex": false})");
}

/// A post-processor whose template is `layout`: "A" for the text, "s" and "u" for those tokens.
std::string framing(std::string_view layout) {
  std::string items;
  for (const char item : layout) {
    items += fmt::format(R"({}{{"{}": {{"id": "{}"}}}})", items.empty() ? "" : ",",
                         item == 'A' ? "Sequence" : "SpecialToken", item);
  }
  return R"({"type": "Sequence", "processors": [{"type": "TemplateProcessing", "single": [)" +
         items + R"(], "special_tokens": {"s": {"ids": [3]}, "u": {"ids": [4]}}}]})";
}

class HuggingFaceTokenizer : public testing::Test {
 protected:
  Metadata read(const Parts& parts = {}, int64_t rows = 7) const {
    write_file(folder / "tokenizer.json",
               fmt::format(R"({{"normalizer": {}, "pre_tokenizer": {}, "post_processor": {},
                                "decoder": {}, "added_tokens": [{}],
                                "model": {{{}, "vocab": {}, "merges": {}}}}})",
                           parts.normalizer, parts.pre_tokenizer, parts.post_processor,
                           parts.decoder, parts.added, parts.options, parts.vocab, parts.merges));
    Metadata metadata;
    read_huggingface_tokenizer(folder.path(), rows, metadata);
    return metadata;
  }

  TemporaryFolder folder;
};

TEST_F(HuggingFaceTokenizer, GivesTheKeysOfGguf) {
  write_file(folder / "tokenizer_config.json",
             R"({"added_tokens_decoder": {"5": {"content": "<e>", "special": true}}})");
  const Metadata metadata = read();
  EXPECT_EQ(metadata.text(keys::kModel), "gpt2");
  EXPECT_EQ(*metadata.texts(keys::kTokens),
            (Strings{"a", "b", "ab", "<s>", "<u>", "<e>", "[PAD6]"}));
  EXPECT_EQ(*metadata.integers(keys::kTokenTypes), (std::vector<int32_t>{1, 1, 1, 3, 4, 3, 5}));
  EXPECT_EQ(*metadata.texts(keys::kMerges), Strings{"a b"});
  EXPECT_EQ(*read({.merges = R"([["a", "b"]])"}).texts(keys::kMerges), Strings{"a b"});
  EXPECT_EQ(Tokenizer(metadata).encode("ab<u>b<e>"), (std::vector<Token>{2, 4, 1, 5}));
}

TEST_F(HuggingFaceTokenizer, RecognisesPreTokenizersByTheirSteps) {
  EXPECT_EQ(read().text(keys::kPre), "gpt-2");
  const std::string digits = R"({"type": "Digits", "individual_digits": true})";
  EXPECT_EQ(read({.pre_tokenizer = sequence(digits, Parts().pre_tokenizer)}).text(keys::kPre),
            "smollm");
  const std::string llama =
      split_then_bytes(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}|)"
                       R"( ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)");
  EXPECT_EQ(read({.pre_tokenizer = llama, .options = R"("ignore_merges": true)"}).text(keys::kPre),
            "llama-bpe");
  write_file(folder / "config.json", R"({"model_type": "glm4_moe_lite"})");
  EXPECT_EQ(read({.pre_tokenizer = llama, .options = R"("ignore_merges": true)"}).text(keys::kPre),
            "glm4");
  EXPECT_EQ(read({.pre_tokenizer = llama}).text(keys::kPre), "smaug-bpe");
}

TEST_F(HuggingFaceTokenizer, GivesGemma4TheKeysOfLlamaCppsConverter) {
  std::string vocab = R"({"a": 0, "▁": 1, "▁a": 2, "<bos>": 3, "<|channel>": 4, "▁▁": 5)";
  for (int byte = 0; byte < 256; ++byte) {
    vocab += fmt::format(R"(, "<0x{:02X}>": {})", byte, 6 + byte);
  }
  const Parts parts = {
      .normalizer = R"({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})",
      .pre_tokenizer = "null",
      .decoder = "null",
      .options = R"("byte_fallback": true)",
      .vocab = vocab + "}",
      .merges = R"(["▁ a"])",
      .added = R"({"id": 3, "content": "<bos>", "special": true},
                  {"id": 4, "content": "<|channel>", "special": true},
                  {"id": 5, "content": "▁▁", "normalized": false})"};
  write_file(folder / "config.json", R"({"model_type": "gemma4_text", "bos_token_id": 3})");
  Metadata metadata = read(parts, 262);
  EXPECT_EQ(metadata.text(keys::kModel), "gemma4");
  EXPECT_EQ(metadata.flag(keys::kAddBos), true);
  EXPECT_EQ(metadata.integers(keys::kTokenTypes)->at(4), 4);
  const std::vector<Token> tokens = {3, 0, 2, 6 + 'b', 4, 5};
  EXPECT_EQ(Tokenizer(metadata).encode("a ab<|channel>▁▁"), tokens);
  EXPECT_EQ(Tokenizer(metadata).decode(tokens), "<bos>a ab<|channel>  ");

  metadata.set(keys::kAddBos, false);
  EXPECT_TRUE(Tokenizer(metadata).adds_bos());
  metadata.erase(keys::kMerges);
  EXPECT_THAT(refusal([&] { Tokenizer{metadata}; }), HasSubstr("merges is missing"));

  write_file(folder / "config.json", R"({"model_type": "gemma3_text"})");
  EXPECT_EQ(read(parts, 262).text(keys::kModel), "llama");
}

TEST_F(HuggingFaceTokenizer, DecodesWordPieceWithASpaceBeforeEachWord) {
  const Tokenizer tokenizer(
      read({.pre_tokenizer = R"({"type": "BertPreTokenizer"})",
            .decoder = "null",
            .options = R"("unk_token": "<s>", "continuing_subword_prefix": "##",
                     "max_input_chars_per_word": 100)",
            .vocab = R"({"a": 0, "##b": 1, "!": 2, "<s>": 3})",
            .merges = "null"}));
  const std::vector<Token> tokens = {0, 1, 2, 3, 4};
  EXPECT_EQ(tokenizer.encode("ab!ba<u>"), tokens);
  EXPECT_EQ(tokenizer.decode(tokens), " ab !<s><u>");
}

TEST_F(HuggingFaceTokenizer, TakesAWordWholeOnlyIfTheFileSaysSo) {
  EXPECT_EQ(Tokenizer(read({.merges = "[]"})).encode("ab"), (std::vector<Token>{0, 1}));
  EXPECT_EQ(Tokenizer(read({.options = R"("ignore_merges": true)", .merges = "[]"})).encode("ab"),
            std::vector<Token>{2});
}

TEST_F(HuggingFaceTokenizer, FindsRawTokensBeforeNormalisedOnes) {
  const Tokenizer tokenizer(read(
      {.added = R"({"id": 3, "content": "<s>", "special": true}, {"id": 4, "content": "a<"})"}));
  EXPECT_EQ(tokenizer.encode("a<s>a<"), (std::vector<Token>{0, 3, 4}));
}

TEST_F(HuggingFaceTokenizer, TakesSpecialTokensByNameBeforeById) {
  write_file(folder / "tokenizer_config.json",
             R"({"eos_token": {"content": "<u>"}, "unk_token": "a", "pad_token": null})");
  write_file(folder / "config.json",
             R"({"bos_token_id": 3, "eos_token_id": 0, "pad_token_id": -1})");
  write_file(folder / "generation_config.json", R"({"eos_token_id": [4, 1, 1]})");
  const Metadata metadata = read();
  EXPECT_EQ(std::get<uint32_t>(metadata.entries().at(keys::kBos)), 3U);
  EXPECT_EQ(metadata.integer(keys::kEos), 4);
  EXPECT_EQ(metadata.integer(keys::kUnknown), 0);
  EXPECT_EQ(metadata.integer(keys::kPadding), std::nullopt);
  EXPECT_EQ(metadata.integer(keys::kOtherEnds[0]), 1);
  EXPECT_EQ(metadata.integer(keys::kOtherEnds[1]), 0);
}

TEST_F(HuggingFaceTokenizer, AddsWhatThePostProcessorAdds) {
  write_file(folder / "tokenizer_config.json", R"({"bos_token": "a", "add_bos_token": true})");
  EXPECT_EQ(Tokenizer(read()).encode("b"), std::vector<Token>{1});
  EXPECT_EQ(Tokenizer(read({.post_processor = framing("sA")})).encode("b"),
            (std::vector<Token>{3, 1}));
  EXPECT_EQ(Tokenizer(read({.post_processor = framing("Au")})).encode("b"),
            (std::vector<Token>{1, 4}));
}

TEST_F(HuggingFaceTokenizer, FindsTheChatTemplateInEachOfItsPlaces) {
  EXPECT_EQ(read().text(keys::kChatTemplate), std::nullopt);
  write_file(folder / "tokenizer_config.json", R"({"chat_template": "plain"})");
  EXPECT_EQ(read().text(keys::kChatTemplate), "plain");
  write_file(folder / "tokenizer_config.json",
             R"({"chat_template": [{"name": "default", "template": "named"}, {"name": "tools"}]})");
  EXPECT_EQ(read().text(keys::kChatTemplate), "named");
  write_file(folder / "chat_template.jinja", "apart");
  EXPECT_EQ(read().text(keys::kChatTemplate), "apart");
}

TEST_F(HuggingFaceTokenizer, RefusesByNameWhatItWouldNotReproduce) {
  const std::string fallback = R"("byte_fallback": true)";
  const std::vector<std::pair<Parts, std::string>> cases = {
      {{.normalizer = R"({"type": "NFKC"})"}, R"(json: normalizer: "NFKC" is not supported)"},
      {{.normalizer = R"({"type": "NFC"})"}, "these steps, after NFC"},
      {{.options = fallback}, R"(pre_tokenizer: "ByteLevel" is not supported)"},
      {{.normalizer = R"({"type": "NFC"})", .options = fallback}, R"(normalizer: "NFC")"},
      {{.pre_tokenizer = R"({"type": "Metaspace", "replacement": "_"})", .options = fallback},
       R"(replacement: "_" is not supported)"},
      {{.pre_tokenizer = R"({"type": "Metaspace", "replacement": "▁"})",
        .decoder = "null",
        .options = fallback},
       "no token for byte 0x00"},
      {{.pre_tokenizer = R"({"type": "Metaspace"})"}, R"(pre_tokenizer: "Metaspace")"},
      {{.pre_tokenizer = "null"}, "no ByteLevel step"},
      {{.pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": true})"},
       "pre_tokenizer.add_prefix_space: true is not supported"},
      {{.pre_tokenizer = sequence(Parts().pre_tokenizer, R"({"type": "Digits"})")},
       "pretokenizers[1]: a step after ByteLevel"},
      {{.pre_tokenizer = split_then_bytes("x")}, "known: gpt-2, smollm"},
      {{.pre_tokenizer = split_then_bytes("x", "Removed")}, R"(behavior: "Removed")"},
      {{.post_processor = R"({"type": "RobertaProcessing"})"}, "RobertaProcessing"},
      {{.post_processor = framing("suA")}, "more than one token"},
      {{.decoder = R"({"type": "Strip"})"}, R"(decoder: "Strip")"},
      {{.options = R"("type": "Unigram")"}, "this is Unigram"},
      {{.pre_tokenizer = "null", .options = fallback}, "no Replace or Metaspace step"},
      {{.options = R"("dropout": 0.1)"}, "model.dropout"},
      {{.options = R"("unk_token": "a")"}, "model.unk_token"},
      {{.added = R"({"id": 4, "content": "x", "lstrip": true})"}, "added_tokens[0].lstrip"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT(refusal([&] { read(bad.first); }), HasSubstr(bad.second));
  }
}

TEST_F(HuggingFaceTokenizer, RefusesFilesThatContradictThemselves) {
  Metadata metadata;
  EXPECT_THAT(refusal([&] { read_huggingface_tokenizer(folder.path(), 7, metadata); }),
              HasSubstr("there is no tokenizer.json"));
  const std::vector<std::pair<Parts, std::string>> cases = {
      {{.vocab = "[]"}, "model.vocab: expected an object, got an array"},
      {{.vocab = R"({"a": "0"})"}, R"(model.vocab.a: expected an integer, got "0")"},
      {{.vocab = R"({"a": 7})"}, "token 7 is outside the model's vocabulary of 7"},
      {{.vocab = R"({"a": 0, "b": 0})"}, R"(id 0 belongs to "a")"},
      {{.merges = R"(["a b", "b a"])"}, R"(model.merges[1]: "ba" is not in the vocabulary)"},
      {{.merges = R"([["a"]])"}, "expected two tokens"},
      {{.added = R"({"id": 6, "content": "x"})"}, "Hugging Face makes it token 4"},
      {{.added = R"({"id": 4})"}, "content: expected a string, got nothing"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT(refusal([&] { read(bad.first); }), HasSubstr(bad.second));
  }
}

}  // namespace
}  // namespace lockstep
