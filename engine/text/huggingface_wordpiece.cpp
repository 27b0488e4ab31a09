#include "engine/text/huggingface_wordpiece.h"

#include <algorithm>
#include <array>
#include <span>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/text/huggingface_pipeline.h"
#include "engine/text/keys.h"
#include "engine/text/wordpiece.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;

struct BertRole {
  const char* key;
  const char* name_field;
  const char* usual_name;
};

/// The first four are needed.
constexpr size_t kNeededBertRoles = 4;
constexpr std::array<BertRole, 6> kBertRoles = {{
    {keys::kUnknown, "unk_token", "[UNK]"},
    {keys::kBos, "cls_token", "[CLS]"},
    {keys::kEos, "sep_token", "[SEP]"},
    {keys::kSeparator, "sep_token", "[SEP]"},
    {keys::kPadding, "pad_token", "[PAD]"},
    {keys::kMask, "mask_token", "[MASK]"},
}};

bool is_bert_class(const JsonValue& kind) {
  const std::string name = kind.is_text() ? lowercase(kind.text()) : "";
  return std::ranges::any_of(std::array{"bert", "distilbert", "electra"},
                             [&](const std::string& family) {
                               return name == family || name.starts_with(family + "tokenizer");
                             });
}

/// transformers' BertTokenizer sets its normaliser from tokenizer_config.json.
BertNormalizer with_options(BertNormalizer normalizer, const JsonValue& config) {
  if (const JsonValue lowercases = config["do_lower_case"]; !lowercases.is_null()) {
    normalizer.lowercases = lowercases.flag();
    normalizer.strips_accents = lowercases.flag();
  }
  normalizer.strips_accents = config["strip_accents"].flag(normalizer.strips_accents);
  normalizer.splits_chinese = config["tokenize_chinese_chars"].flag(normalizer.splits_chinese);
  return normalizer;
}

/// All the keys of a WordPiece tokenizer but those that say what is added to a text.
void store_wordpiece(const TokenizerFiles& files, const HuggingFaceVocabulary& tokens,
                     const BertNormalizer& normalizer, Metadata& metadata) {
  metadata.set(keys::kModel, std::string(kWordPiece));
  normalizer.store(metadata);
  tokens.store_as_wordpiece(metadata);
  const JsonValue segments = files.config["type_vocab_size"];
  metadata.set(keys::kSegmentTypes,
               static_cast<uint32_t>(segments.is_null() ? 2 : segments.integer()));
  for (const auto& [key, field, usual] : kBertRoles) {
    const std::optional<Token> named = named_token(files, field, tokens);
    if (const std::optional<Token> token = named ? named : tokens.find(usual)) {
      set_token(metadata, key, *token);
    }
  }
}

}  // namespace

Warnings store_wordpiece_json(const TokenizerFiles& files, int64_t rows, Metadata& metadata) {
  const BertNormalizer stated = recognise_bert_pipeline(files.tokenizer);
  const BertNormalizer normalizer =
      is_bert_class(tokenizer_class(files)) ? with_options(stated, files.tokenizer_config) : stated;
  const HuggingFaceVocabulary tokens(files.tokenizer, files.tokenizer_config, rows);
  store_wordpiece(files, tokens, normalizer, metadata);

  const JsonValue model = files.tokenizer["model"];
  const std::optional<Token> unknown = tokens.find(model["unk_token"].text());
  if (!unknown) {
    model["unk_token"].reject("it is not in the vocabulary");
  }
  set_token(metadata, keys::kUnknown, *unknown);
  if (const int64_t limit = model["max_input_chars_per_word"].integer();
      limit != kUsualLongestWord) {
    metadata.set(keys::kLongestWord, limit);
  }

  Warnings warnings = tokens.warnings();
  store_framing(files, tokens, metadata, warnings);
  if (metadata.flag(keys::kAddEos) == true) {
    metadata.set(keys::kSeparator, metadata.entries().at(keys::kEos));
  } else {
    metadata.set(keys::kAddSeparator, false);
  }
  if (normalizer != stated) {
    warnings.emplace_back(
        "tokenizer_config.json and tokenizer.json disagree about case, accents or Chinese "
        "characters; the former is followed, as in transformers");
  }
  return warnings;
}

Warnings store_vocab_txt(const std::filesystem::path& path, const TokenizerFiles& files,
                         int64_t rows, Metadata& metadata) {
  if (const JsonValue kind = tokenizer_class(files); !is_bert_class(kind)) {
    kind.reject("with only a vocab.txt, only BERT's tokenizer is supported");
  }
  const std::vector<std::string> lines = read_lines(path / "vocab.txt");
  check_token_count(path / "vocab.txt", std::ssize(lines), rows);
  const HuggingFaceVocabulary tokens = HuggingFaceVocabulary::of_vocab_txt(
      lines, files.tokenizer_config, files.added_tokens, files.special_tokens_map, rows);
  store_wordpiece(files, tokens, with_options({}, files.tokenizer_config), metadata);
  for (const auto& [key, field, usual] : std::span(kBertRoles).first(kNeededBertRoles)) {
    if (!metadata.contains(key)) {
      refuse("{}: there is no {}, such as {}", (path / "vocab.txt").string(), field, usual);
    }
  }
  metadata.set(keys::kAddBos, true);
  metadata.set(keys::kAddEos, true);
  return tokens.warnings();
}

}  // namespace lockstep
