// A model as it is stored, whatever it came from: GGUF's keys, tensor names and layouts.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/formats/metadata.h"
#include "engine/tensor/source.h"

namespace lockstep {

using TensorSources = std::map<std::string, TensorSource, std::less<>>;

struct ModelSource {
  std::string name;  ///< What the user called it, for messages.
  Metadata metadata;
  TensorSources tensors;
  /// Where the tokenizer is stored apart, this adds its keys. It is called only when text is read
  /// or written, so a model whose tokenizer we refuse still runs on token ids. It gives further
  /// warnings.
  std::function<std::vector<std::string>(Metadata&)> add_tokenizer;
  /// What its files have that was not used, and is not known to be harmless; a sentence for each.
  std::vector<std::string> warnings;
};

}  // namespace lockstep
