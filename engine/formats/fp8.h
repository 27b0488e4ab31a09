// Weights that a Hugging Face folder stores as 8-bit floats with scales, as DeepSeek V3 does.
#pragma once

#include <filesystem>
#include <string_view>

#include "engine/formats/safetensors.h"

namespace lockstep {

/// Whether dequantise_fp8() covers this `quant_method` of a `quantization_config`.
bool is_fp8_method(std::string_view method);

/// Adds each FP8 tensor to the weights, as an F32 source whose values are float(code) * scale, and
/// removes the scales. A tensor that cannot be read so is refused, with the cause.
void dequantise_fp8(const std::filesystem::path& folder, SafetensorsTensors& tensors);

}  // namespace lockstep
