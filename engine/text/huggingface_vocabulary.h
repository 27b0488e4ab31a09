// The tokens of a Hugging Face tokenizer, gathered from the places where it lists them.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/formats/json.h"
#include "engine/text/flat_map.h"
#include "engine/text/sentencepiece_file.h"
#include "engine/text/vocabulary.h"

namespace lockstep {

/// Points into what it is made from, which must outlive it.
class HuggingFaceVocabulary {
 public:
  /// From tokenizer.json and tokenizer_config.json, for an embedding with `rows` rows.
  HuggingFaceVocabulary(const JsonValue& tokenizer, const JsonValue& config, int64_t rows);
  /// From tokenizer.model, which has at most `rows` pieces, tokenizer_config.json and
  /// added_tokens.json.
  HuggingFaceVocabulary(const SentencePieceFile& file, const JsonValue& config,
                        const JsonValue& added_tokens, int64_t rows);
  /// From vocab.json, with those two and special_tokens_map.json.
  static HuggingFaceVocabulary of_vocab_json(const JsonValue& vocab, const JsonValue& config,
                                             const JsonValue& added_tokens,
                                             const JsonValue& special_tokens, int64_t rows);
  /// From the lines of vocab.txt, which are at most `rows`, with the same three.
  static HuggingFaceVocabulary of_vocab_txt(const std::vector<std::string>& lines,
                                            const JsonValue& config, const JsonValue& added_tokens,
                                            const JsonValue& special_tokens, int64_t rows);
  /// From the tokens of tiktoken.model and then its control tokens, at most `rows` in all.
  static HuggingFaceVocabulary of_tiktoken(const std::vector<std::string>& ranked,
                                           const std::vector<std::string>& control,
                                           const JsonValue& config, int64_t rows);

  /// Of the added tokens that lie past the embedding, and are left out.
  std::vector<std::string> warnings() const;

  std::optional<Token> find(std::string_view spelling) const;

  /// The token that `id` holds, which must be within the embedding.
  Token checked(const JsonValue& id) const { return checked(id.integer(), id); }

  /// Makes a control token, if there is one of that spelling, user-defined.
  void make_visible(std::string_view spelling);

  /// Sets the keys of the tokens and their types. Rows that have no token get an unused one.
  void store(Metadata& metadata) const;
  /// The same, with "##" and the mark of a word's start as GGUF has them for WordPiece.
  void store_as_wordpiece(Metadata& metadata) const;

 private:
  explicit HuggingFaceVocabulary(int64_t rows)
      : spellings_(rows), types_(rows, TokenType::kUnused), tokens_(rows) {}

  void insert_all(const JsonValue& vocab);
  /// Whether it lies past the embedding, as a padding token that was added for training often does.
  bool leaves_out(int64_t id, const std::string& spelling);
  void add_from_older_file(const JsonValue& added_tokens);
  /// Makes control tokens of those that the files name in a role, and of `by_default`.
  void mark_special(const JsonValue& config, const JsonValue& special_tokens,
                    std::vector<std::string> by_default);
  void store(std::vector<std::string> spellings, Metadata& metadata) const;
  Token checked(int64_t id, const JsonValue& place) const;
  void insert(std::string_view spelling, Token token, const JsonValue& place);
  void add(const JsonValue& added, Token token);
  void add_from_config(const JsonValue& config);
  void keep_marked_spaces_normal();
  void mark_bytes(const JsonValue& model);
  void check_unknown_token(const JsonValue& unknown) const;

  std::vector<std::string_view> spellings_;
  std::vector<TokenType> types_;
  FlatMap<std::string_view, Token> tokens_;
  std::set<Token> normalised_;
  std::vector<Token> literal_;
  std::set<Token> only_added_;  ///< Those that the model itself cannot give.
  std::set<std::string> left_out_;
};

}  // namespace lockstep
