// Text to tokens and back, by the tokenizer that a model's metadata names.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

class Metadata;

using Token = int32_t;

struct EncodeOptions {
  /// Adds the BOS and EOS tokens that the model asks for. A text that begins with BOS gets no
  /// second one.
  bool add_special = true;
  /// Reads "<|endoftext|>" in the text as that control token, as Hugging Face does. Otherwise it is
  /// ordinary text, as llama-perplexity reads it.
  bool parse_special = true;
};

class Tokenizer {
 public:
  /// From GGUF's `tokenizer.ggml.*` keys. An unknown model or pre-tokenizer is an InputError.
  explicit Tokenizer(const Metadata& metadata);
  ~Tokenizer();
  Tokenizer(Tokenizer&& other) noexcept;
  Tokenizer& operator=(Tokenizer&& other) noexcept;

  /// `text` must be UTF-8; otherwise the InputError gives the offset of the first bad byte.
  std::vector<Token> encode(std::string_view text, const EncodeOptions& options = {}) const;

  /// The bytes of the tokens, which need not end on a whole character. A token past the
  /// vocabulary, as a padded embedding has, gives none. A token reads the same wherever it stands,
  /// so text can be streamed; the space that SentencePiece puts in front of a text therefore stays.
  std::string decode(std::span<const Token> tokens) const;

  int64_t size() const;
  /// The model's BOS token, whether or not encode() adds it.
  std::optional<Token> bos() const;
  bool adds_bos() const;
  /// Whether generation stops at this token.
  bool ends_text(Token token) const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace lockstep
