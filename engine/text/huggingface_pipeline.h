// Recognising the steps of a tokenizer.json by their structure.
#pragma once

#include <optional>

#include "engine/text/huggingface_json.h"
#include "engine/text/pre_tokenizer.h"

namespace lockstep {

/// The row of our table that treats text as `tokenizer`, the whole document, does. A model,
/// normaliser, pre-tokenizer, decoder or option that we would not reproduce is refused by name.
const PreTokenizerInfo& recognise_pipeline(const JsonField& tokenizer);

/// The ids of the tokens that a post-processor puts around a text.
struct Framing {
  std::optional<JsonField> before;
  std::optional<JsonField> after;
};

Framing read_framing(const JsonField& post_processor);

}  // namespace lockstep
