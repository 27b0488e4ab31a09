#include "harness/support/hub.h"

#include <cstdlib>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/models/open.h"
#include "harness/support/home.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

fs::path cache_folder() {
  for (const auto& [variable, below] : {std::pair("HF_HUB_CACHE", ""), std::pair("HF_HOME", "hub"),
                                        std::pair("XDG_CACHE_HOME", "huggingface/hub"),
                                        std::pair("HOME", ".cache/huggingface/hub")}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0') {
      return fs::path(value) / below;
    }
  }
  return {};
}

/// Only a snapshot that is surely whole. Any other goes to huggingface_hub, which knows better.
std::optional<fs::path> cached_snapshot(const std::vector<std::string>& id) {
  const fs::path repository = cache_folder() / ("models--" + join(id, "--"));
  std::error_code ignored;
  if (!fs::is_regular_file(repository / "refs" / "main", ignored)) {
    return std::nullopt;
  }
  fs::path snapshot =
      repository / "snapshots" / split(read_file(repository / "refs" / "main"), '\n')[0];
  for (const char* file : {"config.json", "tokenizer.json", "model.safetensors"}) {
    if (!fs::exists(snapshot / file, ignored)) {
      return std::nullopt;
    }
  }
  return snapshot;
}

fs::path download(const std::string& name, const std::string& id) {
  const PythonResult result = run_python("fetch", {id});
  if (result.status.ok()) {
    return result.last_line;
  }
  if (result.last_line.empty()) {
    throw Unavailable(
        fmt::format("{} is not in the cache, and Python with huggingface_hub ended with {}; "
                    "{} installs it",
                    name, result.status.describe(), is_checkout() ? "scripts/setup" : "pip"));
  }
  if (result.status.code == 2) {
    throw InputError(result.last_line);
  }
  throw Unavailable(result.last_line);
}

}  // namespace

ModelSource open_or_download(const std::string& name, std::optional<DType> type) {
  constexpr std::string_view kPrefix = "hf:";
  if (!name.starts_with(kPrefix)) {
    return open_model(name, type);
  }
  const std::string id = name.substr(kPrefix.size());
  const std::vector<std::string> parts = split(id, '/');
  if (parts.size() != 2 || parts[0].empty() || parts[1].empty() || id.starts_with('-')) {
    refuse("{}: expected hf:OWNER/NAME", printable(name));
  }
  const std::optional<fs::path> cached = cached_snapshot(parts);
  ModelSource source = open_model(cached ? *cached : download(name, id), type);
  source.name = name;
  return source;
}

}  // namespace lockstep
