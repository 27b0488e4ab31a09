#include "engine/text/sentencepiece_bpe.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <functional>
#include <unordered_map>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/metadata.h"
#include "engine/text/keys.h"
#include "engine/text/literal_set.h"
#include "engine/text/merges.h"
#include "engine/text/utf8.h"
#include "engine/text/vocabulary.h"
#include "engine/text/word_cache.h"

namespace lockstep {
namespace {

namespace keys = tokenizer_keys;

/// A character that has no token may still be part of one, so it enters the merges as this number
/// plus its code point.
constexpr Token kFirstStandIn = kLargestVocabulary;

/// Where a text, or a stretch after an added token, gets a space in front.
enum class SpacePrefix : uint8_t {
  kNever,
  kAlways,
  kUnlessSpace,
  kFirstUnlessSpace,  ///< And never after an added token.
};

SpacePrefix read_space_prefix(const Metadata& metadata) {
  if (!metadata.flag(keys::kAddSpacePrefix).value_or(true)) {
    return SpacePrefix::kNever;
  }
  const std::optional<std::string> scheme = metadata.text(keys::kPrependScheme);
  if (!scheme) {
    return SpacePrefix::kAlways;
  }
  if (scheme != "first" && scheme != "always") {
    refuse_unknown(keys::kPrependScheme, *scheme, {"first", "always"});
  }
  return scheme == "first" ? SpacePrefix::kFirstUnlessSpace : SpacePrefix::kUnlessSpace;
}

std::string mark_spaces(std::string_view text) {
  std::string marked;
  for (const char byte : text) {
    if (byte == ' ') {
      marked += kSpaceMark;
    } else {
      marked += byte;
    }
  }
  return marked;
}

/// What stands for `piece` during the merges, if anything does. It is valid UTF-8 and not empty.
std::optional<Token> symbol_of(std::string_view piece, const Vocabulary& vocabulary) {
  if (const std::optional<Token> token = vocabulary.find(piece)) {
    return token;
  }
  const Character character = first_character(piece);
  if (character.bytes != piece.size()) {
    return std::nullopt;
  }
  return kFirstStandIn + static_cast<Token>(character.code);
}

/// The highest score has rank 0, and equal scores share a rank. Without scores, all are equal.
std::vector<uint32_t> read_ranks(const Metadata& metadata, size_t count) {
  std::vector<uint32_t> ranks(count);
  const std::vector<float>* scores = metadata.reals(keys::kScores);
  if (scores == nullptr) {
    return ranks;
  }
  if (scores->size() != count) {
    refuse("{}: {} scores for {} tokens", keys::kScores, scores->size(), count);
  }
  if (std::ranges::any_of(*scores, [](float score) { return std::isnan(score); })) {
    refuse("{}: a score is not a number", keys::kScores);
  }
  std::vector<float> sorted = *scores;
  std::ranges::sort(sorted, std::greater());
  for (size_t token = 0; token < count; ++token) {
    const auto place = std::ranges::lower_bound(sorted, (*scores)[token], std::greater());
    ranks[token] = static_cast<uint32_t>(place - sorted.begin());
  }
  return ranks;
}

/// SentencePiece joins any two neighbours whose sum is a token, so each cut of a token is a rule.
MergeTable merges_by_score(const Metadata& metadata, const Vocabulary& vocabulary) {
  const std::vector<uint32_t> ranks = read_ranks(metadata, vocabulary.size());
  MergeTable table;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view piece = vocabulary.spelling(token);
    if (vocabulary.type(token) != TokenType::kNormal || vocabulary.find(piece) != token ||
        piece.empty() || find_invalid_utf8(piece)) {
      continue;
    }
    if (piece.size() > kLongestLiteral) {
      refuse("token {} has {} bytes, and the limit is {}", token, piece.size(), kLongestLiteral);
    }
    size_t cut = first_character(piece).bytes;
    for (; cut < piece.size(); cut += first_character(piece.substr(cut)).bytes) {
      const std::optional<Token> left = symbol_of(piece.substr(0, cut), vocabulary);
      const std::optional<Token> right = symbol_of(piece.substr(cut), vocabulary);
      if (left && right) {
        table.add(*left, *right, {ranks[token], token});
      }
    }
  }
  return table;
}

/// A file made from tokenizer.json has that file's merges, and its scores are then at best derived.
MergeTable read_merges_or_scores(const Metadata& metadata, const Vocabulary& vocabulary) {
  const std::vector<std::string>* rules = metadata.texts(keys::kMerges);
  if (rules == nullptr || rules->empty()) {
    return merges_by_score(metadata, vocabulary);
  }
  return with_context(keys::kMerges, [&] { return MergeTable(*rules, vocabulary); });
}

/// The bytes that stand before a space inside some token. No merge crosses a space after any other
/// byte, so the text may be cut there, into words that merge much faster than the whole.
std::bitset<256> read_joins_space(const Metadata& metadata, const Vocabulary& vocabulary) {
  std::bitset<256> bytes;
  if (metadata.flag(keys::kSplitAtSpaces).value_or(false)) {
    return bytes;
  }
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view piece = vocabulary.spelling(token);
    size_t at = piece.find(kSpaceMark, 1);
    for (; at != std::string_view::npos; at = piece.find(kSpaceMark, at + 1)) {
      bytes.set(static_cast<uint8_t>(piece[at - 1]));
    }
  }
  return bytes;
}

class SentencePieceBpe final : public SubwordModel {
 public:
  SentencePieceBpe(const Metadata& metadata, const Vocabulary& vocabulary, SpacePrefix prefix,
                   const SpecialDefaults& defaults)
      : vocabulary_(vocabulary),
        merges_(read_merges_or_scores(metadata, vocabulary)),
        prefix_(prefix),
        defaults_(defaults),
        joins_space_(read_joins_space(metadata, vocabulary)),
        unknown_(read_token(metadata, keys::kUnknown, vocabulary.size(), 0)) {
    if (metadata.flag(keys::kRemoveExtraSpaces).value_or(false)) {
      refuse("{} is not supported", keys::kRemoveExtraSpaces);
    }
    for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
      byte_tokens_[byte] = vocabulary.find(byte_piece(static_cast<uint8_t>(byte)));
      if (const std::optional<Token> token = byte_tokens_[byte]) {
        bytes_[*token] = static_cast<char>(byte);
      }
    }
  }

  /// Metaspace is no normaliser: it comes after all added tokens are found, and so in encode().
  std::string normalise(std::string_view text) const override {
    return prefix_ == SpacePrefix::kAlways ? std::string(kSpaceMark) + mark_spaces(text)
                                           : std::string(text);
  }

  void encode(std::string_view text, bool is_first, std::vector<Token>& tokens) const override {
    std::string marked = mark_spaces(text);
    const bool wants_space = prefix_ == SpacePrefix::kUnlessSpace ||
                             (prefix_ == SpacePrefix::kFirstUnlessSpace && is_first);
    if (wants_space && !marked.starts_with(kSpaceMark)) {
      marked.insert(0, kSpaceMark);
    }
    WordMerger merger(merges_);
    std::vector<Token> symbols;
    WordCache cache(marked, symbols);
    for (std::string_view rest = marked; !rest.empty();) {
      const std::string_view word = rest.substr(0, word_length(rest));
      cache.append(word, [&] { merge(word, merger, symbols); });
      rest.remove_prefix(word.size());
    }
    spell_out(symbols, tokens);
  }

  std::string decode(Token token) const override {
    const auto byte = bytes_.find(token);
    return byte != bytes_.end() ? std::string(1, byte->second)
                                : unmark_spaces(vocabulary_.spelling(token));
  }

  SpecialDefaults defaults() const override { return defaults_; }

 private:
  size_t word_length(std::string_view text) const {
    size_t at = text.find(kSpaceMark, 1);
    while (at != std::string_view::npos && joins_space_[static_cast<uint8_t>(text[at - 1])]) {
      at = text.find(kSpaceMark, at + 1);
    }
    return std::min(at, text.size());
  }

  void merge(std::string_view word, WordMerger& merger, std::vector<Token>& symbols) const {
    while (!word.empty()) {
      const std::string_view character = word.substr(0, first_character(word).bytes);
      merger.push(symbol_of(character, vocabulary_).value_or(0));
      word.remove_prefix(character.size());
    }
    merger.finish(symbols);
  }

  /// A stand-in becomes its bytes. Where those lack tokens too, a run becomes one unknown token.
  void spell_out(const std::vector<Token>& symbols, std::vector<Token>& tokens) const {
    bool follows_unknown = false;
    for (const Token symbol : symbols) {
      const bool is_known = append_known(symbol, tokens);
      if (!is_known && !follows_unknown) {
        if (!unknown_) {
          refuse("the text has U+{:04X}, for which the model has no token", symbol - kFirstStandIn);
        }
        tokens.push_back(*unknown_);
      }
      follows_unknown = !is_known;
    }
  }

  bool append_known(Token symbol, std::vector<Token>& tokens) const {
    if (symbol < kFirstStandIn) {
      tokens.push_back(symbol);
      return true;
    }
    std::string character;
    append_character(character, symbol - kFirstStandIn);
    const size_t before = tokens.size();
    for (const char byte : character) {
      const std::optional<Token> token = byte_tokens_[static_cast<uint8_t>(byte)];
      if (!token) {
        tokens.resize(before);
        return false;
      }
      tokens.push_back(*token);
    }
    return true;
  }

  const Vocabulary& vocabulary_;
  MergeTable merges_;
  SpacePrefix prefix_;
  SpecialDefaults defaults_;
  std::bitset<256> joins_space_;
  std::optional<Token> unknown_;
  std::array<std::optional<Token>, 256> byte_tokens_;
  std::unordered_map<Token, char> bytes_;
};

}  // namespace

std::string byte_piece(uint8_t byte) {
  return fmt::format("<0x{:02X}>", byte);
}

std::string unmark_spaces(std::string_view piece) {
  std::string text;
  while (!piece.empty()) {
    const bool is_mark = piece.starts_with(kSpaceMark);
    text += is_mark ? ' ' : piece[0];
    piece.remove_prefix(is_mark ? kSpaceMark.size() : 1);
  }
  return text;
}

std::unique_ptr<SubwordModel> make_sentencepiece_bpe(const Metadata& metadata,
                                                     const Vocabulary& vocabulary) {
  return std::make_unique<SentencePieceBpe>(metadata, vocabulary, read_space_prefix(metadata),
                                            SpecialDefaults{.bos = 1, .eos = 2, .adds_bos = true});
}

std::unique_ptr<SubwordModel> make_gemma4_bpe(const Metadata& metadata,
                                              const Vocabulary& vocabulary) {
  // The scores of such a file are all alike, and would merge to plausible but wrong tokens.
  if (const auto* rules = metadata.texts(keys::kMerges); rules == nullptr || rules->empty()) {
    refuse("{} is missing", keys::kMerges);
  }
  return std::make_unique<SentencePieceBpe>(metadata, vocabulary, SpacePrefix::kNever,
                                            SpecialDefaults{.needs_bos = true});
}

}  // namespace lockstep
