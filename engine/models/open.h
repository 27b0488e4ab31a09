// From what a user names to a model's source, in the weight type that they want.
#pragma once

#include <optional>
#include <string>

#include "engine/base/digest.h"
#include "engine/base/thread_pool.h"
#include "engine/formats/model_source.h"

namespace lockstep {

/// `name` is a GGUF file, a Hugging Face folder or "synth:NAME".
///
/// With `type`, every matrix is converted as it is read, the embedding and the output too; one
/// whose rows are not whole blocks gets a type with shorter ones, or F16. Vectors, a table of
/// positions and the experts' router are F32 in any case.
ModelSource open_model(const std::string& name, std::optional<DType> type = {});

/// The type that holds the most weights.
DType main_type(const ModelSource& source);

/// Adds the keys that other programs expect of a GGUF file: the tokenizer and a version.
void complete_metadata(ModelSource& source);

/// The name and bytes of each. Goldens depend on this order.
void add_tensors(const ModelSource& source, ThreadPool& pool, Digest& digest);

}  // namespace lockstep
