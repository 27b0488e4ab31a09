// GGUF files, versions 2 and 3, little-endian.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "engine/formats/model_source.h"

namespace lockstep {

/// Reads and checks the header. Tensors are read from the file on demand, and keep it open.
/// Shapes come outermost first, the reverse of the file's order. Any shard names its whole model.
ModelSource read_gguf(const std::filesystem::path& path);

/// The same, without the tensors of a type that we lack.
ModelSource read_known_tensors(const std::filesystem::path& path);

/// Writes version 3, a few rows at a time. `progress` hears of tensor bytes written, and their
/// total.
void write_gguf(const ModelSource& model, const std::filesystem::path& path,
                const std::function<void(int64_t done, int64_t total)>& progress = {});

}  // namespace lockstep
