// BERT's treatment of characters, as BertNormalizer and BertPreTokenizer of Hugging Face's
// `tokenizers` have it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

class Metadata;

/// The steps apply in the order of the members.
struct BertNormalizer {
  /// Drops control characters, and turns all white space into spaces.
  bool cleans_text = true;
  /// Puts a space on each side of a CJK ideograph.
  bool splits_chinese = true;
  bool strips_accents = true;
  bool lowercases = true;

  /// A file that does not say is of an uncased model.
  static BertNormalizer read(const Metadata& metadata);
  void store(Metadata& metadata) const;

  /// `text` must be valid UTF-8.
  std::string apply(std::string_view text) const;

  bool operator==(const BertNormalizer& other) const = default;
};

enum class BertClass : uint8_t { kOther, kSpace, kPunctuation, kControl, kAccent };

/// Spaces part words, and each punctuation mark is a word.
BertClass bert_class(uint32_t code);

}  // namespace lockstep
