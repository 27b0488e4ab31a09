// The GGUF keys that describe a tokenizer.
#pragma once

#include <array>

namespace lockstep::tokenizer_keys {

inline constexpr const char* kModel = "tokenizer.ggml.model";
inline constexpr const char* kPre = "tokenizer.ggml.pre";
inline constexpr const char* kTokens = "tokenizer.ggml.tokens";
inline constexpr const char* kTokenTypes = "tokenizer.ggml.token_type";
/// How many kinds of segment BERT has. llama.cpp needs it to load the model.
inline constexpr const char* kSegmentTypes = "tokenizer.ggml.token_type_count";
inline constexpr const char* kScores = "tokenizer.ggml.scores";
inline constexpr const char* kMerges = "tokenizer.ggml.merges";
inline constexpr const char* kBos = "tokenizer.ggml.bos_token_id";
inline constexpr const char* kEos = "tokenizer.ggml.eos_token_id";
inline constexpr const char* kUnknown = "tokenizer.ggml.unknown_token_id";
inline constexpr const char* kPadding = "tokenizer.ggml.padding_token_id";
inline constexpr const char* kCls = "tokenizer.ggml.cls_token_id";
inline constexpr const char* kSeparator = "tokenizer.ggml.seperator_token_id";  // So spelled.
inline constexpr const char* kMask = "tokenizer.ggml.mask_token_id";
inline constexpr const char* kAddBos = "tokenizer.ggml.add_bos_token";
inline constexpr const char* kAddEos = "tokenizer.ggml.add_eos_token";
inline constexpr const char* kAddSeparator = "tokenizer.ggml.add_sep_token";
inline constexpr const char* kAddSpacePrefix = "tokenizer.ggml.add_space_prefix";
inline constexpr const char* kRemoveExtraSpaces = "tokenizer.ggml.remove_extra_whitespaces";
inline constexpr const char* kLowercase = "tokenizer.ggml.normalizer.lowercase";
inline constexpr const char* kStripAccents = "tokenizer.ggml.normalizer.strip_accents";
inline constexpr const char* kChatTemplate = "tokenizer.chat_template";

// What a tokenizer.json can say and GGUF has no key for. Other programs pass over these.

/// The added tokens that are looked for in the normalised text, after the others are cut out.
inline constexpr const char* kNormalisedTokens = "tokenizer.lockstep.normalized_tokens";
/// Normal tokens that are also looked for in the text, as user-defined ones are.
inline constexpr const char* kLiteralTokens = "tokenizer.lockstep.literal_tokens";
/// Whether a word that is a token is taken whole, where that is not as `tokenizer.ggml.pre` has it.
inline constexpr const char* kIgnoreMerges = "tokenizer.lockstep.ignore_merges";
/// "first" or "always": the space in front follows this rule of Hugging Face's Metaspace step.
inline constexpr const char* kPrependScheme = "tokenizer.lockstep.prepend_scheme";
/// Each space begins a word, and no merge crosses it.
inline constexpr const char* kSplitAtSpaces = "tokenizer.lockstep.split_at_spaces";
/// Options of BertNormalizer and WordPiece, stored where they are not BERT's own.
inline constexpr const char* kCleanText = "tokenizer.lockstep.clean_text";
inline constexpr const char* kSplitChinese = "tokenizer.lockstep.handle_chinese_chars";
inline constexpr const char* kLongestWord = "tokenizer.lockstep.max_input_chars_per_word";
/// All the tokens at which generation stops, of which GGUF's own keys can name three.
inline constexpr const char* kEndTokens = "tokenizer.lockstep.end_tokens";

/// Besides EOS, generation stops at the end of a turn and at the end of a message.
inline constexpr std::array kOtherEnds = {"tokenizer.ggml.eot_token_id",
                                          "tokenizer.ggml.eom_token_id"};

}  // namespace lockstep::tokenizer_keys
