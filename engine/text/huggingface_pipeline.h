// Recognising the steps of a tokenizer.json by their structure.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/formats/json.h"
#include "engine/text/bert_normalizer.h"
#include "engine/text/pre_tokenizer.h"

namespace lockstep {

/// The steps of a stage, with each Sequence opened. `list_key` is where a Sequence holds its steps.
std::vector<JsonValue> steps_of(const JsonValue& stage, std::string_view list_key);

/// Whether `model` is WordPiece. Old files leave the type out.
bool is_wordpiece(const JsonValue& model);

/// Of a whole WordPiece document. Steps and options other than BERT's are refused by name.
BertNormalizer recognise_bert_pipeline(const JsonValue& tokenizer);

/// Refuses by name a model other than BPE, and any option of it that we would not reproduce.
void check_bpe_model(const JsonValue& model);

/// The row of our table that cuts text as `tokenizer`, the whole of a byte-level document, does.
/// Of several, the one that also agrees in `ignore_merges`, and then the one for `model_type`.
/// A normaliser, pre-tokenizer or decoder that we would not reproduce is refused by name.
const PreTokenizerInfo& recognise_pipeline(const JsonValue& tokenizer, std::string_view model_type);

/// The ids of the tokens that a post-processor puts around a text.
struct Framing {
  std::optional<JsonValue> before;
  std::optional<JsonValue> after;
};

Framing read_framing(const JsonValue& post_processor);

}  // namespace lockstep
