// "hf:OWNER/NAME" and "hf:OWNER/NAME/FILE.gguf": models in Hugging Face's standard cache.
#pragma once

#include <optional>
#include <string>

#include "engine/formats/model_source.h"

namespace lockstep {

/// open_model(), which also takes those names, and downloads what the cache lacks.
ModelSource open_or_download(const std::string& name, std::optional<DType> type);

}  // namespace lockstep
