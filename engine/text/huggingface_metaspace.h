// Recognising SentencePiece's treatment of text in a tokenizer.json, which has two spellings of it.
#pragma once

#include "engine/formats/json.h"

namespace lockstep {

class Metadata;

/// Sets the keys that say where spaces go, from the whole document. Its spaces are marked either by
/// the normalisers Prepend and Replace, or by the pre-tokenizer Metaspace; anything else is
/// refused.
void store_space_rules(const JsonValue& tokenizer, Metadata& metadata);

}  // namespace lockstep
