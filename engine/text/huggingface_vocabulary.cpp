#include "engine/text/huggingface_vocabulary.h"

#include <map>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/metadata.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/keys.h"
#include "engine/text/utf8.h"

namespace lockstep {
namespace {

/// The members of an object whose keys are token ids, in the order of the numbers.
std::map<int64_t, JsonField> by_id(const JsonField& object) {
  std::map<int64_t, JsonField> members;
  object.for_each_member([&](const std::string& key, const JsonField& member) {
    const std::optional<int64_t> id = parse_integer(key);
    if (!id) {
      member.reject("expected a token id as the key");
    }
    members.emplace(*id, member);
  });
  return members;
}

}  // namespace

HuggingFaceVocabulary::HuggingFaceVocabulary(const JsonField& tokenizer, const JsonField& config,
                                             int64_t rows)
    : spellings_(rows), types_(rows, TokenType::kUnused) {
  tokenizer["model"]["vocab"].for_each_member(
      [&](const std::string& spelling, const JsonField& id) { insert(spelling, checked(id), id); });
  if (tokens_.empty()) {
    tokenizer["model"]["vocab"].reject("there are no tokens");
  }
  check_unknown_token(tokenizer["model"]["unk_token"]);

  tokenizer["added_tokens"].for_each_element(
      [&](const JsonField& added) { add(added, checked(added["id"])); });
  for (const auto& [id, added] : by_id(config["added_tokens_decoder"])) {
    add(added, checked(id, added));
  }
  check_search_order(tokenizer["added_tokens"]);
}

std::optional<Token> HuggingFaceVocabulary::find(std::string_view spelling) const {
  const auto entry = tokens_.find(spelling);
  return entry != tokens_.end() ? std::optional(entry->second) : std::nullopt;
}

void HuggingFaceVocabulary::store(Metadata& metadata) const {
  std::vector<std::string> spellings(spellings_.begin(), spellings_.end());
  std::vector<int32_t> types(types_.size());
  for (size_t token = 0; token < types_.size(); ++token) {
    types[token] = static_cast<int32_t>(types_[token]);
    if (types_[token] == TokenType::kUnused) {
      spellings[token] = fmt::format("[PAD{}]", token);
    }
  }
  metadata.set(tokenizer_keys::kTokens, std::move(spellings));
  metadata.set(tokenizer_keys::kTokenTypes, std::move(types));
}

Token HuggingFaceVocabulary::checked(int64_t id, const JsonField& place) const {
  if (id < 0 || id >= std::ssize(types_)) {
    place.reject(fmt::format("token {} is outside the model's vocabulary of {}", id,
                             with_commas(std::ssize(types_))));
  }
  return static_cast<Token>(id);
}

void HuggingFaceVocabulary::insert(std::string_view spelling, Token token, const JsonField& place) {
  if (types_[token] != TokenType::kUnused) {
    place.reject(fmt::format(R"(id {} belongs to "{}")", token, printable(spellings_[token])));
  }
  spellings_[token] = spelling;
  types_[token] = TokenType::kNormal;
  tokens_.emplace(spelling, token);
}

void HuggingFaceVocabulary::add(const JsonField& added, Token token) {
  for (const char* option : {"lstrip", "rstrip", "single_word"}) {
    added[option].require_unset();
  }
  const std::string& spelling = added["content"].text();
  if (spelling.empty() || spelling.size() > kLongestLiteral) {
    added["content"].reject(fmt::format("expected 1 to {} bytes", kLongestLiteral));
  }
  // `tokenizers` disregards the stated id: a known token keeps its own, a new one gets the next.
  const std::optional<Token> known = find(spelling);
  const Token assigned = known.value_or(static_cast<Token>(tokens_.size()));
  if (token != assigned) {
    added.reject(fmt::format(R"("{}" is listed as token {}, but Hugging Face makes it token {})",
                             printable(spelling), token, assigned));
  }
  if (!known) {
    insert(spelling, token, added);
  }
  const bool is_special = added["special"].flag();
  types_[token] = is_special ? TokenType::kControl : TokenType::kUserDefined;
  const bool is_normalised = added["normalized"].flag(!is_special);
  (is_normalised ? added_normalised_ : added_raw_).push_back({spelling, token});
}

// Hugging Face searches the whole text for raw tokens before it looks for normalised ones. GGUF
// does not record which is which, and one search gives the same unless a raw token can begin
// inside a normalised one.
void HuggingFaceVocabulary::check_search_order(const JsonField& place) const {
  const LiteralSet raw(added_raw_);
  for (const Literal& normalised : added_normalised_) {
    const auto inside = raw.find(normalised.text);
    bool overlaps = inside && inside->literal.token != normalised.token;
    for (size_t start = 1; start < normalised.text.size(); ++start) {
      overlaps = overlaps || raw.has_prefix(normalised.text.substr(start));
    }
    if (overlaps) {
      place.reject(fmt::format(
          R"("{}" is normalized and can overlap a token that is not, which is not supported)",
          printable(normalised.text)));
    }
  }
}

// GGUF cannot say that a byte without a token becomes the unknown token, rather than nothing.
void HuggingFaceVocabulary::check_unknown_token(const JsonField& unknown) const {
  if (unknown.is_null()) {
    return;
  }
  for (int byte = 0; byte < 256; ++byte) {
    const std::string spelling = spell_bytes(std::string(1, static_cast<char>(byte)));
    if (occurs_in_utf8(static_cast<uint8_t>(byte)) && !find(spelling)) {
      unknown.reject(fmt::format("standing in for byte 0x{:02x} is not supported", byte));
    }
  }
}

}  // namespace lockstep
