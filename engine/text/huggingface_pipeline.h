// Recognising the steps of a tokenizer.json by their structure.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/text/huggingface_json.h"
#include "engine/text/pre_tokenizer.h"

namespace lockstep {

/// The steps of a stage, with each Sequence opened. `list_key` is where a Sequence holds its steps.
std::vector<JsonField> steps_of(const JsonField& stage, std::string_view list_key);

/// Refuses by name a model other than BPE, and any option of it that we would not reproduce.
void check_bpe_model(const JsonField& model);

/// The row of our table that treats text as `tokenizer`, the whole of a byte-level document, does.
/// A normaliser, pre-tokenizer or decoder that we would not reproduce is refused by name.
const PreTokenizerInfo& recognise_pipeline(const JsonField& tokenizer);

/// The ids of the tokens that a post-processor puts around a text.
struct Framing {
  std::optional<JsonField> before;
  std::optional<JsonField> after;
};

Framing read_framing(const JsonField& post_processor);

}  // namespace lockstep
