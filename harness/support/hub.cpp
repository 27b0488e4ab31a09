#include "harness/support/hub.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/formats/gguf_shards.h"
#include "engine/formats/safetensors_shards.h"
#include "engine/models/open.h"
#include "harness/support/files.h"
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

/// Whether the snapshot has the weights, in one file or in all that its index names.
bool has_weights(const fs::path& snapshot) {
  try {
    return std::ranges::all_of(safetensors_files(snapshot), [&](const std::string& file) {
      return path_exists(snapshot / file);
    });
  } catch (const InputError&) {
    return false;
  }
}

/// Only a model that is surely whole. Any other goes to huggingface_hub, which knows better.
std::optional<fs::path> cached_model(const std::vector<std::string>& parts) {
  const std::vector<std::string> name = split(parts[1], '@');
  const fs::path repository = cache_folder() / fmt::format("models--{}--{}", parts[0], name[0]);
  const std::string revision = name.size() > 1 ? name[1] : "main";
  const fs::path branch = repository / "refs" / revision;
  fs::path path =
      repository / "snapshots" / (is_file(branch) ? split(read_file(branch), '\n')[0] : revision);
  if (parts.size() == 2) {
    // huggingface_hub keeps a mark for each file that it has found a commit to lack.
    const auto is_settled = [&](const char* file) {
      return path_exists(path / file) ||
             path_exists(repository / ".no_exist" / path.filename() / file);
    };
    const bool is_whole = path_exists(path / "config.json") &&
                          path_exists(path / "tokenizer.json") &&
                          is_settled("tokenizer_config.json") &&
                          is_settled("generation_config.json") && has_weights(path);
    // Without these an encoder would open, and pool in another way.
    const auto has_pooling = [&] {
      return read_file(path / "config.json").find(R"("bert")") == std::string::npos ||
             std::ranges::all_of(
                 std::array{"modules.json", "1_Pooling/config.json", "sentence_bert_config.json",
                            "config_sentence_transformers.json"},
                 is_settled);
    };
    return is_whole && has_pooling() ? std::optional(path) : std::nullopt;
  }
  path /= join({parts.begin() + 2, parts.end()}, "/");
  return std::ranges::all_of(gguf_shard_paths(path), path_exists) ? std::optional(path)
                                                                  : std::nullopt;
}

bool is_well_formed(const std::vector<std::string>& parts) {
  const auto is_name = [](const std::string& part) {
    return !part.empty() && part != "." && part != "..";
  };
  return parts.size() >= 2 && std::ranges::all_of(parts, is_name) &&
         std::ranges::all_of(split(parts[1], '@'), is_name) &&
         std::ranges::count(parts[1], '@') <= 1 && !parts[0].starts_with('-') &&
         (parts.size() == 2 || parts.back().ends_with(".gguf"));
}

fs::path download(const std::string& name, const std::string& id) {
  const CommandResult result = run_python("fetch", {id});
  if (result.status.ok()) {
    return result.last_line;
  }
  if (result.last_line.empty()) {
    throw Unavailable(
        fmt::format("{} is not in the cache, and Python with huggingface_hub ended with {}; "
                    "{} installs it",
                    name, result.status.describe(), is_checkout() ? "scripts/setup" : "pip"));
  }
  throw Unavailable(result.last_line);
}

void warn_once(const std::string& model, const std::vector<std::string>& warnings) {
  static std::set<std::string> warned;
  for (const std::string& warning : warnings) {
    if (warned.insert(model + warning).second) {
      fmt::print(stderr, "{}: {}.\n", model, warning);
    }
  }
}

/// OWNER/NAME, where there is no folder OWNER.
bool looks_like_hub_name(const std::string& name) {
  const std::vector<std::string> parts = split(name, '/');
  return parts.size() == 2 && is_well_formed(parts) && !name.ends_with(".gguf") &&
         name.find(':') == std::string::npos && !path_exists(parts[0]);
}

}  // namespace

fs::path find_or_download(const std::string& name) {
  constexpr std::string_view kPrefix = "hf:";
  if (!name.starts_with(kPrefix)) {
    return name;
  }
  const std::string id = name.substr(kPrefix.size());
  const std::vector<std::string> parts = split(id, '/');
  if (!is_well_formed(parts)) {
    refuse("{}: expected hf:OWNER/NAME or hf:OWNER/NAME/FILE.gguf, where NAME may end in @REVISION",
           printable(name));
  }
  const std::optional<fs::path> cached = cached_model(parts);
  return cached ? *cached : download(name, id);
}

std::string with_revision(const std::string& name) {
  std::vector<std::string> parts = split(name, '/');
  if (!name.starts_with("hf:") || parts.size() < 2) {
    return name;
  }
  fs::path snapshot = find_or_download(name);
  for (size_t depth = 2; depth < parts.size(); ++depth) {
    snapshot = snapshot.parent_path();
  }
  parts[1] = split(parts[1], '@').front() + "@" + snapshot.filename().string();
  return join(parts, "/");
}

ModelSource open_or_download(const std::string& name, std::optional<DType> type) {
  if (looks_like_hub_name(name)) {
    refuse("{0}: No such file or directory; for a model on Hugging Face, write hf:{0}", name);
  }
  ModelSource source = open_model(find_or_download(name), type);
  source.name = name.starts_with("hf:") ? name : source.name;
  warn_once(source.name, source.warnings);
  if (source.add_tokenizer) {
    source.add_tokenizer = [add = source.add_tokenizer, model = source.name](Metadata& metadata) {
      std::vector<std::string> warnings = add(metadata);
      warn_once(model, warnings);
      return warnings;
    };
  }
  return source;
}

}  // namespace lockstep
