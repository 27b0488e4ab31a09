#include "engine/models/sentence_transformers.h"

#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include "engine/base/strings.h"
#include "engine/formats/json.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// A mode is named in one of two ways, by the library's version.
Pooling read_pooling(const fs::path& file) {
  const std::map<std::string, Pooling> known = {{"mean", Pooling::kMean},
                                                {"mean_tokens", Pooling::kMean},
                                                {"cls", Pooling::kFirst},
                                                {"cls_token", Pooling::kFirst},
                                                {"lasttoken", Pooling::kLast}};
  constexpr std::string_view kFlag = "pooling_mode_";
  const nlohmann::json settings = read_json(file);
  std::vector<std::string> modes;
  for (const auto& [key, value] : settings.items()) {
    if (key == "pooling_mode") {
      modes.push_back(value.is_string() ? value.get<std::string>() : value.dump());
    } else if (key.starts_with(kFlag) && value == true) {
      modes.push_back(key.substr(kFlag.size()));
    }
  }
  if (modes.size() != 1 || !known.contains(modes.front())) {
    refuse("{}: expected one pooling mode of mean, cls and lasttoken, got {}", file.string(),
           modes.empty() ? "none" : printable(join(modes)));
  }
  return known.at(modes.front());
}

void read_modules(const fs::path& file, Encoder& encoder) {
  std::vector<std::string> kinds;
  for (const JsonValue& module : JsonValue::read(file).list()) {
    const std::string& kind = kinds.emplace_back(split(module["type"].text(), '.').back());
    if (kind == "Pooling") {
      encoder.pooling = read_pooling(file.parent_path() / module["path"].text() / "config.json");
    }
  }
  const std::string chain = join(kinds);
  encoder.normalise = chain == "Transformer, Pooling, Normalize";
  if (!encoder.normalise && chain != "Transformer, Pooling") {
    refuse("{}: expected the modules Transformer, Pooling and perhaps Normalize, got {}",
           file.string(), printable(chain));
  }
}

/// Null where the file or the key is absent.
nlohmann::json setting(const fs::path& file, const char* key) {
  std::error_code ignored;
  const nlohmann::json settings = exists(file, ignored) ? read_json(file) : nlohmann::json();
  return settings.contains(key) ? settings[key] : nlohmann::json();
}

}  // namespace

void import_sentence_transformer(Checkpoint& checkpoint, ModelConfig& config) {
  const fs::path& folder = checkpoint.folder();
  config.encoder.pooling = Pooling::kMean;
  std::error_code ignored;
  const bool has_modules = exists(folder / "modules.json", ignored);
  if (has_modules) {
    read_modules(folder / "modules.json", config.encoder);
  }
  // The library reads its other files only where there are modules.
  const fs::path own = has_modules ? folder / "sentence_bert_config.json" : "";
  const fs::path whole = has_modules ? folder / "config_sentence_transformers.json" : "";
  const fs::path tokenizer = folder / "tokenizer_config.json";
  nlohmann::json longest = setting(own, "max_seq_length");
  longest = longest.is_null() ? setting(tokenizer, "model_max_length") : longest;
  if (longest.is_number_integer() && longest >= 2 && longest < config.context) {
    config.context = longest.get<int64_t>();
  }
  for (const char* key : {"model_args", "model_kwargs", "config_args", "config_kwargs",
                          "tokenizer_args", "processor_kwargs"}) {
    if (!setting(own, key).empty()) {
      refuse("{}: {}: settings that override the model's own files are not supported", own.string(),
             key);
    }
  }
  const auto warn_if = [&](bool differs, const std::string& what) {
    if (differs) {
      checkpoint.warn(fmt::format("sentence-transformers {}, and Lockstep does not", what));
    }
  };
  warn_if(setting(own, "do_lower_case") == true, "puts each text in lower case first");
  warn_if(setting(tokenizer, "truncation_side") == "left", "cuts a long text at its start");
  warn_if(!setting(whole, "default_prompt_name").is_null(),
          "puts a default prompt before each text");
  const nlohmann::json width = setting(whole, "truncate_dim");
  warn_if(!width.is_null(), fmt::format("keeps only an embedding's first {} values", width.dump()));
}

}  // namespace lockstep
