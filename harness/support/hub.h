// "hf:OWNER/NAME": models in Hugging Face's standard cache.
#pragma once

#include <optional>
#include <string>

#include "engine/formats/model_source.h"

namespace lockstep {

/// open_model(), which also takes "hf:OWNER/NAME" and downloads it if the cache lacks it.
ModelSource open_or_download(const std::string& name, std::optional<DType> type);

}  // namespace lockstep
