// Safetensors files.
#pragma once

#include <filesystem>

#include "engine/formats/model_source.h"

namespace lockstep {

/// Reads and checks the header. Tensors are read from the file on demand, and keep it open.
/// Integer and boolean tensors, scalars and empty tensors are left out: checkpoints hold such
/// buffers beside their weights. A float type other than F32, F16 and BF16 is refused by name.
TensorSources read_safetensors(const std::filesystem::path& path);

}  // namespace lockstep
