// "hf:OWNER/NAME" and "hf:OWNER/NAME/FILE.gguf": models in Hugging Face's standard cache.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "engine/formats/model_source.h"

namespace lockstep {

/// Where such a model lies, once what the cache lacks is downloaded. Any other name stays.
std::filesystem::path find_or_download(const std::string& name);

/// open_model(), which also takes those names.
ModelSource open_or_download(const std::string& name, std::optional<DType> type);

/// An hf: name with the commit that it stands for now. Any other name stays as it is.
std::string with_revision(const std::string& name);

}  // namespace lockstep
