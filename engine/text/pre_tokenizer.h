// Cutting text into the words that merges stay within, and the table of the known ways to do so.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/splitter.h"

namespace lockstep {

/// What Hugging Face's ByteLevel step cuts by.
inline constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// What its Digits step cuts by. That one asks Rust, which knows the numbers of Unicode 17 too.
inline constexpr std::string_view kDigitPattern =
    R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

inline constexpr std::string_view kKimiPreTokenizer = "kimi-k2";

/// All that a value of `tokenizer.ggml.pre` stands for.
struct PreTokenizerInfo {
  std::string_view name;
  /// Other names that files have for the same thing.
  std::vector<std::string_view> aliases;
  /// Each cuts the pieces that the one before left. A tokenizer.json is recognised by these, so
  /// they are spelled as they are there.
  std::vector<std::string_view> patterns;
  /// The text is composed before it is cut.
  bool nfc = false;
  /// A word that is a token is taken whole, wherever the merges would lead.
  bool ignore_merges = false;
  /// For a file that does not say.
  bool adds_bos = false;
  /// Where an earlier row treats text alike, this one is for the folders whose `model_type` begins
  /// so.
  std::string_view model_type;
};

std::span<const PreTokenizerInfo> all_pre_tokenizers();
std::vector<std::string> pre_tokenizer_names();

/// An unknown name is an InputError that lists the known ones.
const PreTokenizerInfo& find_pre_tokenizer(std::string_view name);

class PreTokenizer {
 public:
  explicit PreTokenizer(const PreTokenizerInfo& info);

  /// Gives `sink` the words of `text`, which must be valid UTF-8. None is empty.
  void split(std::string_view text, const PieceSink& sink) const { split_from(0, text, sink); }

 private:
  void split_from(size_t step, std::string_view text, const PieceSink& sink) const;

  std::vector<Splitter> steps_;
};

}  // namespace lockstep
