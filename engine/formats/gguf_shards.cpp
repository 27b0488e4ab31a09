#include "engine/formats/gguf_shards.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kShardIndexKey = "split.no";
constexpr const char* kShardCountKey = "split.count";
constexpr const char* kTensorCountKey = "split.tensors.count";

std::string shard_suffix(int64_t index, int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

/// What a file says of its place in a set.
struct ShardPlace {
  int64_t index = 0;
  int64_t count = 1;
  std::optional<int64_t> tensors;  ///< Of the whole set.
};

ShardPlace place_of(const ModelSource& shard) {
  return with_context(shard.name, [&] {
    const ShardPlace place{shard.metadata.integer(kShardIndexKey).value_or(0),
                           shard.metadata.integer(kShardCountKey).value_or(1),
                           shard.metadata.integer(kTensorCountKey)};
    // A file that was merged from shards has a count of zero.
    if (place.count > 1 && (place.index < 0 || place.index >= place.count)) {
      refuse("{} is {}, but there are {} shards", kShardIndexKey, place.index, place.count);
    }
    return place;
  });
}

void check_belongs(const ModelSource& shard, int64_t index, const ShardPlace& set) {
  const ShardPlace place = place_of(shard);
  if (place.count <= 1) {
    refuse("{}: expected shard {} of {}, but this is a whole model", shard.name, index + 1,
           set.count);
  }
  if (place.index != index || place.count != set.count) {
    refuse("{}: expected shard {} of {}, but this is shard {} of {}", shard.name, index + 1,
           set.count, place.index + 1, place.count);
  }
  if (place.tensors && set.tensors && place.tensors != set.tensors) {
    refuse("{}: this is a shard of another model, which has {} tensors and not {}", shard.name,
           *place.tensors, *set.tensors);
  }
}

void require_shard(const std::vector<fs::path>& paths, int64_t index) {
  std::error_code ignored;
  if (!fs::exists(paths[index], ignored)) {
    refuse("{}: shard {} of {} is missing (an unfinished download?)", paths[index].string(),
           index + 1, paths.size());
  }
}

/// Moves the tensors of the later shards into `model`, which is the first.
void add_later_shards(ModelSource& model, const std::vector<fs::path>& paths,
                      const ShardReader& read) {
  const ShardPlace set{.count = std::ssize(paths), .tensors = place_of(model).tensors};
  check_belongs(model, 0, set);
  for (int64_t index = 1; index < set.count; ++index) {
    require_shard(paths, index);
    ModelSource shard = read(paths[index], &model.metadata);
    check_belongs(shard, index, set);
    model.tensors.merge(shard.tensors);
    if (!shard.tensors.empty()) {
      refuse("{}: tensor {} is in an earlier shard too (are they of different models?)", shard.name,
             printable(shard.tensors.begin()->first));
    }
  }
  if (set.tensors && *set.tensors != std::ssize(model.tensors)) {
    refuse("{}: the {} shards hold {} tensors, but {} is {} (are they of different models?)",
           model.name, set.count, model.tensors.size(), kTensorCountKey, *set.tensors);
  }
}

}  // namespace

std::vector<fs::path> gguf_shard_paths(const fs::path& path) {
  const std::string name = path.string();
  const size_t suffix_bytes = shard_suffix(0, 1).size();
  if (name.size() < suffix_bytes) {
    return {path};
  }
  const std::string stem = name.substr(0, name.size() - suffix_bytes);
  const std::string suffix = name.substr(stem.size());
  const int64_t number = parse_integer(suffix.substr(1, 5)).value_or(0);
  const int64_t count = parse_integer(suffix.substr(10, 5)).value_or(0);
  if (number < 1 || number > count || suffix != shard_suffix(number - 1, count)) {
    return {path};
  }
  std::vector<fs::path> paths;
  paths.reserve(count);
  for (int64_t index = 0; index < count; ++index) {
    paths.emplace_back(stem + shard_suffix(index, count));
  }
  return paths;
}

ModelSource join_gguf_shards(const fs::path& path, const ShardReader& read) {
  const std::vector<fs::path> paths = gguf_shard_paths(path);
  const bool names_later_shard = path != paths[0];
  if (names_later_shard) {
    require_shard(paths, std::ranges::find(paths, path) - paths.begin());
    require_shard(paths, 0);
  }
  ModelSource model = read(paths[0], nullptr);
  const ShardPlace place = place_of(model);
  if (place.count > 1 && paths.size() == 1) {
    refuse("{}: this is shard {} of {}, and its name must end in {} for the others to be found",
           model.name, place.index + 1, place.count, shard_suffix(place.index, place.count));
  }
  if (place.count > 1 || names_later_shard) {
    add_later_shards(model, paths, read);
    model.name = path.string();
  }
  for (const char* key : {kShardIndexKey, kShardCountKey, kTensorCountKey}) {
    model.metadata.erase(key);
  }
  return model;
}

}  // namespace lockstep
