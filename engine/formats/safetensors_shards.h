// The weights in a Hugging Face folder: model.safetensors, or the files that an index names.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "engine/formats/safetensors.h"

namespace lockstep {

/// Their names within the folder. Those of an index need not exist.
std::set<std::string> safetensors_files(const std::filesystem::path& folder);

/// Of a tensor that is in several files, the copy that the index names.
SafetensorsTensors read_safetensors_folder(const std::filesystem::path& folder);

}  // namespace lockstep
