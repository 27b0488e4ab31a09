#include "engine/text/byte_level_bpe.h"

#include <array>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/metadata.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/keys.h"
#include "engine/text/merges.h"
#include "engine/text/nfc.h"
#include "engine/text/pre_tokenizer.h"
#include "engine/text/vocabulary.h"
#include "engine/text/word_cache.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;

PreTokenizerInfo read_pre_tokenizer(const Metadata& metadata) {
  const std::optional<std::string> name = metadata.text(keys::kPre);
  if (!name) {
    // The architecture does not tell, and a wrong choice gives plausible but different tokens.
    refuse("{} is missing, as in old files: convert the model again (known: {})", keys::kPre,
           join(pre_tokenizer_names()));
  }
  PreTokenizerInfo info = with_context(keys::kPre, [&] { return find_pre_tokenizer(*name); });
  info.ignore_merges = metadata.flag(keys::kIgnoreMerges).value_or(info.ignore_merges);
  return info;
}

MergeTable read_merges(const Metadata& metadata, const Vocabulary& vocabulary) {
  const std::vector<std::string>* rules = metadata.texts(keys::kMerges);
  if (rules == nullptr) {
    refuse("{} is missing", keys::kMerges);
  }
  return with_context(keys::kMerges, [&] { return MergeTable(*rules, vocabulary); });
}

class ByteLevelBpe final : public SubwordModel {
 public:
  ByteLevelBpe(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        info_(read_pre_tokenizer(metadata)),
        pre_tokenizer_(info_),
        merges_(read_merges(metadata, vocabulary)) {
    for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
      byte_tokens_[byte] = vocabulary.find(spell_bytes(std::string(1, static_cast<char>(byte))));
    }
  }

  std::string normalise(std::string_view text) const override {
    return info_.nfc ? to_nfc(text) : std::string(text);
  }

  void encode(std::string_view text, bool /*is_first*/, std::vector<Token>& tokens) const override {
    WordMerger merger(merges_);
    WordCache cache(text, tokens);
    pre_tokenizer_.split(text, [&](std::string_view word) {
      cache.append(word, [&] { encode_word(word, merger, tokens); });
    });
  }

  std::string decode(Token token) const override {
    const std::string& spelling = vocabulary_.spelling(token);
    return unspell_bytes(spelling).value_or(spelling);
  }

  SpecialDefaults defaults() const override { return {.adds_bos = info_.adds_bos}; }

 private:
  void encode_word(std::string_view word, WordMerger& merger, std::vector<Token>& tokens) const {
    if (info_.ignore_merges) {
      const std::optional<Token> whole = vocabulary_.find(spell_bytes(word));
      if (whole && !vocabulary_.is_added(*whole)) {
        tokens.push_back(*whole);
        return;
      }
    }
    for (const char byte : word) {
      // As in Hugging Face's `tokenizers`, a byte that has no token is dropped, and its neighbours
      // may merge across the gap.
      if (const std::optional<Token> token = byte_tokens_[static_cast<uint8_t>(byte)]) {
        merger.push(*token);
      }
    }
    merger.finish(tokens);
  }

  const Vocabulary& vocabulary_;
  PreTokenizerInfo info_;
  PreTokenizer pre_tokenizer_;
  MergeTable merges_;
  std::array<std::optional<Token>, 256> byte_tokens_;
};

}  // namespace

std::unique_ptr<SubwordModel> make_byte_level_bpe(const Metadata& metadata,
                                                  const Vocabulary& vocabulary) {
  return std::make_unique<ByteLevelBpe>(metadata, vocabulary);
}

}  // namespace lockstep
