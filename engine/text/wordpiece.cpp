#include "engine/text/wordpiece.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/formats/metadata.h"
#include "engine/text/bert_normalizer.h"
#include "engine/text/keys.h"
#include "engine/text/sentencepiece_bpe.h"
#include "engine/text/utf8.h"
#include "engine/text/vocabulary.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;

// The ids in BERT's own vocabularies, which llama.cpp assumes where a file names none.
constexpr Token kUsualUnknown = 100;
constexpr Token kUsualCls = 101;
constexpr Token kUsualSeparator = 102;

/// The mark alone is that character inside a word.
bool begins_word(std::string_view spelling) {
  return spelling.starts_with(kSpaceMark) && spelling.size() > kSpaceMark.size();
}

Token read_unknown(const Metadata& metadata, const Vocabulary& vocabulary) {
  const std::optional<Token> token =
      read_token(metadata, keys::kUnknown, vocabulary.size(), kUsualUnknown);
  if (!token) {
    refuse("{} is missing, and WordPiece needs an unknown token", keys::kUnknown);
  }
  return *token;
}

SpecialDefaults read_framing(const Metadata& metadata, int64_t size) {
  const std::optional<Token> separator =
      read_token(metadata, keys::kSeparator, size, kUsualSeparator);
  const bool adds_separator = metadata.flag(keys::kAddSeparator).value_or(true) ||
                              metadata.flag(keys::kAddEos).value_or(false);
  return {.bos = read_token(metadata, keys::kCls, size, kUsualCls),
          .eos = separator,
          .adds_bos = true,
          .repeats_bos = true,
          .separator = adds_separator ? separator : std::nullopt};
}

class WordPiece final : public SubwordModel {
 public:
  WordPiece(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        normalizer_(BertNormalizer::read(metadata)),
        longest_word_(metadata.integer(keys::kLongestWord).value_or(kUsualLongestWord)),
        unknown_(read_unknown(metadata, vocabulary)),
        framing_(read_framing(metadata, vocabulary.size())) {
    for (Token token = 0; token < vocabulary.size(); ++token) {
      longest_token_ = std::max(longest_token_, vocabulary.spelling(token).size());
    }
  }

  std::string normalise(std::string_view text) const override { return normalizer_.apply(text); }

  void encode(std::string_view text, bool /*is_first*/, std::vector<Token>& tokens) const override {
    std::string marked;
    while (!text.empty()) {
      const Character first = first_character(text);
      const BertClass kind = bert_class(first.code);
      const Word word = kind == BertClass::kSpace || kind == BertClass::kPunctuation
                            ? Word{first.bytes, 1}
                            : word_at_start(text);
      if (kind != BertClass::kSpace) {
        marked.assign(kSpaceMark).append(text.substr(0, word.bytes));
        if (word.characters > longest_word_ || !append_pieces(marked, tokens)) {
          tokens.push_back(unknown_);
        }
      }
      text.remove_prefix(word.bytes);
    }
  }

  std::string decode(Token token) const override {
    const std::string& spelling = vocabulary_.spelling(token);
    return begins_word(spelling) ? " " + spelling.substr(kSpaceMark.size()) : spelling;
  }

  std::string_view added_text(std::string_view spelling) const override {
    return spelling.substr(begins_word(spelling) ? kSpaceMark.size() : 0);
  }

  SpecialDefaults defaults() const override { return framing_; }

 private:
  struct Word {
    size_t bytes = 0;
    int64_t characters = 0;
  };

  static Word word_at_start(std::string_view text) {
    Word word;
    while (word.bytes < text.size()) {
      const Character character = first_character(text.substr(word.bytes));
      const BertClass kind = bert_class(character.code);
      if (kind == BertClass::kSpace || kind == BertClass::kPunctuation) {
        break;
      }
      word.bytes += character.bytes;
      ++word.characters;
    }
    return word;
  }

  /// Appends nothing, and gives false, if some part of the word begins no token.
  bool append_pieces(std::string_view marked, std::vector<Token>& tokens) const {
    const size_t before = tokens.size();
    while (!marked.empty()) {
      const std::optional<Token> token = longest_at_start(marked, tokens.size() == before);
      if (!token) {
        tokens.resize(before);
        return false;
      }
      tokens.push_back(*token);
      marked.remove_prefix(vocabulary_.spelling(*token).size());
    }
    return true;
  }

  std::optional<Token> longest_at_start(std::string_view text, bool is_word_start) const {
    for (size_t bytes = std::min(text.size(), longest_token_); bytes > 0; --bytes) {
      const std::string_view piece = text.substr(0, bytes);
      const bool cuts_character = bytes < text.size() && is_continuation_byte(text[bytes]);
      if (cuts_character || begins_word(piece) != is_word_start) {
        continue;
      }
      // An added token without the mark is no part of a word.
      const std::optional<Token> token = vocabulary_.find(piece);
      if (token && (is_word_start || !vocabulary_.is_added(*token))) {
        return token;
      }
    }
    return std::nullopt;
  }

  const Vocabulary& vocabulary_;
  BertNormalizer normalizer_;
  int64_t longest_word_;  ///< In characters.
  Token unknown_;
  SpecialDefaults framing_;
  size_t longest_token_ = 0;  ///< In bytes.
};

}  // namespace

std::unique_ptr<SubwordModel> make_wordpiece(const Metadata& metadata,
                                             const Vocabulary& vocabulary) {
  return std::make_unique<WordPiece>(metadata, vocabulary);
}

}  // namespace lockstep
