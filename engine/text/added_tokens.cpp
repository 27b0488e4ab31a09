#include "engine/text/added_tokens.h"

#include <set>

#include "engine/formats/metadata.h"
#include "engine/text/keys.h"
#include "engine/text/subword_model.h"
#include "engine/text/utf8.h"
#include "engine/text/vocabulary.h"

namespace lockstep {
namespace {

/// Appends each literal's token, and has `between` deal with each stretch that is not empty.
template <typename Between>
void cut_at(const LiteralSet& literals, std::string_view text, std::vector<Token>& tokens,
            const Between& between) {
  while (const auto match = literals.find(text)) {
    if (match->offset > 0) {
      between(text.substr(0, match->offset));
    }
    tokens.push_back(match->token);
    text.remove_prefix(match->offset + match->bytes);
  }
  if (!text.empty()) {
    between(text);
  }
}

std::set<Token> listed_tokens(const Metadata& metadata, std::string_view key) {
  const std::vector<int32_t>* listed = metadata.integers(key);
  return listed != nullptr ? std::set<Token>(listed->begin(), listed->end()) : std::set<Token>();
}

}  // namespace

AddedTokens::AddedTokens(const Metadata& metadata, const Vocabulary& vocabulary,
                         const SubwordModel& model, bool with_control)
    : model_(model) {
  const std::set<Token> late = listed_tokens(metadata, tokenizer_keys::kNormalisedTokens);
  const std::set<Token> literal = listed_tokens(metadata, tokenizer_keys::kLiteralTokens);
  std::vector<Literal> raw;
  std::vector<Literal> normalised;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const bool is_user_defined =
        vocabulary.type(token) == TokenType::kUserDefined || literal.contains(token);
    if (!is_user_defined && !(with_control && vocabulary.is_added(token))) {
      continue;
    }
    const std::string spelling(model.added_text(vocabulary.spelling(token)));
    // LiteralSet drops what is empty and refuses what is not UTF-8; a normaliser takes neither.
    if (late.contains(token) && !spelling.empty() && !find_invalid_utf8(spelling)) {
      normalised.push_back({model.normalise(spelling), token});
    } else {
      raw.push_back({spelling, token});
    }
  }
  raw_ = LiteralSet(std::move(raw));
  normalised_ = LiteralSet(std::move(normalised));
}

std::vector<Token> AddedTokens::encode(std::string_view text) const {
  std::vector<Token> tokens;
  cut_at(raw_, text, tokens, [&](std::string_view stretch) {
    cut_at(normalised_, model_.normalise(stretch), tokens,
           [&](std::string_view plain) { model_.encode(plain, tokens.empty(), tokens); });
  });
  return tokens;
}

}  // namespace lockstep
