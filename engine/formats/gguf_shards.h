// A GGUF model in several files: NAME-00001-of-00003.gguf holds the keys, and each some tensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include "engine/formats/model_source.h"

namespace lockstep {

/// The files of the set that `path` is named as one of, in order; otherwise `path` alone. It goes
/// by the name, and opens nothing.
std::vector<std::filesystem::path> gguf_shard_paths(const std::filesystem::path& path);

/// Reads one file. `first` is the first shard's metadata, and null for that shard itself.
using ShardReader =
    std::function<ModelSource(const std::filesystem::path& path, const Metadata* first)>;

/// The whole model of which `path` is any shard, or the only file, without the `split.*` keys.
ModelSource join_gguf_shards(const std::filesystem::path& path, const ShardReader& read);

}  // namespace lockstep
