#include "engine/formats/safetensors_shards.h"

#include <map>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/json.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWholeFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

/// From a tensor to its file.
using WeightMap = std::map<std::string, std::string>;

/// Empty if the weights are in one file.
WeightMap read_weight_map(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder / kWholeFile, ignored)) {
    return {};
  }
  const fs::path path = folder / kIndexFile;
  if (!fs::exists(path, ignored)) {
    refuse("{}: no {} or {} (weights in other formats are not read)", folder.string(), kWholeFile,
           kIndexFile);
  }
  const nlohmann::json index = read_json(path);
  const auto listed = index.find("weight_map");
  if (listed == index.end() || !listed->is_object() || listed->empty()) {
    refuse("{}: weight_map is missing or empty", path.string());
  }
  WeightMap files;
  for (const auto& [tensor, file] : listed->items()) {
    if (!file.is_string() || file.get<std::string>().find('/') != std::string::npos) {
      refuse("{}: weight_map holds {}, which is not a file name", path.string(),
             printable(file.dump()));
    }
    files[tensor] = file.get<std::string>();
  }
  return files;
}

std::set<std::string> files_in(const WeightMap& weight_map) {
  if (weight_map.empty()) {
    return {kWholeFile};
  }
  std::set<std::string> files;
  for (const auto& [tensor, file] : weight_map) {
    files.insert(file);
  }
  return files;
}

}  // namespace

std::set<std::string> safetensors_files(const fs::path& folder) {
  return files_in(read_weight_map(folder));
}

SafetensorsTensors read_safetensors_folder(const fs::path& folder) {
  const WeightMap weight_map = read_weight_map(folder);
  SafetensorsTensors tensors;
  for (const std::string& file : files_in(weight_map)) {
    std::error_code ignored;
    if (!fs::exists(folder / file, ignored)) {
      refuse("{}: {} names {}, which is missing (an unfinished download?)", folder.string(),
             kIndexFile, printable(file));
    }
    SafetensorsTensors shard = read_safetensors(folder / file);
    for (auto& [name, tensor] : shard.raw) {
      const auto listed = weight_map.find(name);
      if (!tensors.raw.contains(name) || (listed != weight_map.end() && listed->second == file)) {
        tensors.raw.insert_or_assign(name, std::move(tensor));
        tensors.weights.erase(name);
        tensors.weights.insert(shard.weights.extract(name));
      }
    }
  }
  return tensors;
}

}  // namespace lockstep
