#include "engine/models/checkpoint.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <nlohmann/json.hpp>

#include "engine/base/strings.h"
#include "engine/formats/fp8.h"
#include "engine/formats/json.h"
#include "engine/formats/mxfp4.h"
#include "engine/formats/safetensors_shards.h"
#include "engine/models/architecture.h"
#include "engine/text/huggingface_tokenizer.h"

namespace lockstep {
namespace {

using std::string_view_literals::operator""sv;

bool same_content(const TensorSource& a, const TensorSource& b) {
  const int64_t rows = a.type.shape.rows();
  bool same = a.type == b.type;
  for (int64_t first = 0; same && first < rows; first += a.rows_per_piece()) {
    const int64_t count = std::min(a.rows_per_piece(), rows - first);
    same = a.read(first, count) == b.read(first, count);
  }
  return same;
}

std::string without_prefix(const std::string& name) {
  for (const std::string_view prefix : {"model.", "transformer."}) {
    if (name.starts_with(prefix)) {
      return name.substr(prefix.size());
    }
  }
  return name;
}

/// Keys for training, generation and bookkeeping, or that only repeat how the tensors are stored.
bool is_harmless_key(std::string_view key) {
  constexpr auto kWhole = std::to_array<std::string_view>({"add_cross_attention",
                                                           "architectures",
                                                           "cache_implementation",
                                                           "decoder_sparse_step",
                                                           "dtype",
                                                           "gradient_checkpointing",
                                                           "id2label",
                                                           "initializer_range",
                                                           "is_decoder",
                                                           "is_llama_config",
                                                           "label2id",
                                                           "max_window_layers",
                                                           "mlp_only_layers",
                                                           "n_ctx",
                                                           "output_attentions",
                                                           "output_hidden_states",
                                                           "output_past",
                                                           "output_router_logits",
                                                           "output_scores",
                                                           "pretraining_tp",
                                                           "problem_type",
                                                           "reorder_and_upcast_attn",
                                                           "return_dict",
                                                           "rope_interleaved",
                                                           "router_aux_loss_coef",
                                                           "router_jitter_noise",
                                                           "sliding_window",
                                                           "task_specific_params",
                                                           "torch_dtype",
                                                           "use_cache",
                                                           "use_sliding_window"});
  constexpr auto kStarts =
      std::to_array<std::string_view>({"_", "summary_", "transformers", "unsloth"});
  constexpr auto kEnds =
      std::to_array<std::string_view>({"_token_id", "dropout", "dropout_prob", "_pdrop"});
  return std::ranges::count(kWhole, key) > 0 ||
         std::ranges::any_of(kStarts,
                             [&](std::string_view start) { return key.starts_with(start); }) ||
         std::ranges::any_of(kEnds, [&](std::string_view end) { return key.ends_with(end); });
}

/// Buffers that transformers computes anew: RoPE's frequencies, GPT-2's causal mask, and BERT's
/// positions.
bool is_harmless_tensor(std::string_view name) {
  return name.ends_with("rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias") || name == "embeddings.position_ids";
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& folder)
    : folder_(folder),
      config_(std::make_unique<nlohmann::json>(read_json(folder / "config.json"))) {
  refuse_overrides();
  std::error_code ignored;
  if (exists(folder / "adapter_config.json", ignored)) {
    refuse(
        "{}: it has an adapter, which transformers would apply; merge it into the weights, or "
        "remove adapter_config.json",
        folder.string());
  }
  if (exists(folder / "hadamard_packing.json", ignored)) {
    refuse("{}: hadamard_packing.json: weights with a rotation folded in are not supported",
           folder.string());
  }
  expect("transformers_weights",
         {exists(folder / "model.safetensors", ignored) ? R"("model.safetensors")"
                                                        : R"("model.safetensors.index.json")"});
  SafetensorsTensors tensors = read_safetensors_folder(folder);
  dequantise_fp8(folder, tensors);
  with_context(folder.string(), [&] { join_mxfp4(tensors); });
  for (const auto& [name, tensor] : tensors.weights) {
    const auto [entry, is_new] = stored_.try_emplace(without_prefix(name), tensor);
    if (!is_new && !same_content(entry->second, tensor)) {
      refuse("{}: tensor {} is stored twice, with other values", folder.string(),
             printable(entry->first));
    }
  }
}

Checkpoint::~Checkpoint() = default;

void Checkpoint::refuse_overrides() const {
  const std::string method = text("quantization_config/quant_method", "");
  if (has_value("quantization_config") && !is_fp8_method(method) && method != "mxfp4") {
    refuse(
        "{}: quantization_config: the weights are quantised with {}, which is not supported; use "
        "the original model, or a GGUF file",
        (folder_ / "config.json").string(),
        printable(text("quantization_config/quant_method", "an unnamed method")));
  }
  expect("is_causal", {"true"});
  // Encoders that were made from a decoder keep its model_type.
  if (const nlohmann::json* classes = find("architectures");
      classes != nullptr && classes->dump().find("Bidirectional") != std::string::npos) {
    refuse_value("architectures", "a causal decoder");
  }
  for (const char* key : {"configuration_files", "per_layer_config"}) {
    // Gemma 4 reads the sizes of its global layers from there.
    const bool is_read = key == "per_layer_config"sv && text("model_type", "") == "gemma4_text";
    if (has_members(key) && !is_read) {
      refuse_value(key, "nothing (settings that override config.json's own are not supported)");
    }
  }
}

void Checkpoint::keep_text_model() {
  if (find("text_config") == nullptr || !find("text_config")->is_object()) {
    refuse_value("text_config", "an object");
  }
  nlohmann::json inner = *find("text_config");
  if (has_value("tie_word_embeddings")) {
    inner["tie_word_embeddings"] = *find("tie_word_embeddings");
  }
  *config_ = std::move(inner);
  refuse_overrides();
  keep_text_tensors();
}

void Checkpoint::keep_text_tensors() {
  for (const char* tower : {"visual.", "vision_tower.", "audio_tower.", "embed_vision.",
                            "embed_audio.", "multi_modal_projector.", "mm_projector."}) {
    forget(tower);
  }
  rename([](const std::string& name) {
    constexpr std::string_view kPrefix = "language_model.";
    return name.starts_with(kPrefix) ? without_prefix(name.substr(kPrefix.size())) : name;
  });
}

void Checkpoint::rename(const std::function<std::string(const std::string& name)>& new_name) {
  for (auto& [name, tensor] : std::exchange(stored_, {})) {
    const std::string renamed = new_name(name);
    if (!renamed.empty() && !stored_.emplace(renamed, std::move(tensor)).second) {
      refuse("{}: tensor {} is stored under two names", folder_.string(), printable(renamed));
    }
  }
}

void Checkpoint::forget(std::string_view prefix) {
  std::erase_if(stored_, [&](const auto& entry) { return entry.first.starts_with(prefix); });
}

const nlohmann::json* Checkpoint::find_even_null(const std::string& key) const {
  asked_.insert(key);
  const nlohmann::json* value = config_.get();
  for (const std::string& part : split(key, '/')) {
    if (!value->contains(part)) {
      return nullptr;
    }
    value = &value->at(part);
  }
  return value;
}

const nlohmann::json* Checkpoint::find(const std::string& key) const {
  const nlohmann::json* value = find_even_null(key);
  return value == nullptr || value->is_null() ? nullptr : value;
}

void Checkpoint::refuse_value(const std::string& key, std::string_view expected) const {
  const nlohmann::json* value = find(key);
  refuse("{}: {}: expected {}, got {}", (folder_ / "config.json").string(), key, expected,
         value != nullptr ? printable(value->dump()) : "nothing");
}

int64_t Checkpoint::size(const std::string& key, std::optional<int64_t> fallback) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr && fallback) {
    return *fallback;
  }
  if (value == nullptr || !value->is_number_integer() || *value < 1 || *value > (1 << 30)) {
    refuse_value(key, "a positive integer up to 2^30");
  }
  return value->get<int64_t>();
}

int64_t Checkpoint::count(const std::string& key, int64_t fallback) const {
  const nlohmann::json* value = find(key);
  if (value == nullptr) {
    return fallback;
  }
  return *value == 0 ? 0 : size(key);
}

double Checkpoint::exact_real(const std::string& key, double fallback) const {
  const nlohmann::json* value = find(key);
  if (value != nullptr && !value->is_number()) {
    refuse_value(key, "a number");
  }
  return value != nullptr ? value->get<double>() : fallback;
}

float Checkpoint::positive(const std::string& key, std::optional<float> fallback) const {
  const float value = real(key, fallback.value_or(0));
  if (!std::isnormal(value) || value < 0) {
    refuse_value(key, "a positive number");
  }
  return value;
}

bool Checkpoint::has_members(const std::string& key) const {
  const nlohmann::json* value = find(key);
  return value != nullptr && !(value->is_object() && value->empty());
}

bool Checkpoint::flag(const std::string& key, bool fallback) const {
  expect(key, {"true", "false"});
  return find(key) != nullptr ? find(key)->get<bool>() : fallback;
}

std::string Checkpoint::text(const std::string& key, const std::string& fallback) const {
  const nlohmann::json* value = find(key);
  if (value != nullptr && !value->is_string()) {
    refuse_value(key, "a string");
  }
  return value != nullptr ? value->get<std::string>() : fallback;
}

void Checkpoint::expect(const std::string& key, const std::vector<std::string>& supported) const {
  const nlohmann::json* value = find(key);
  if (value != nullptr && std::ranges::find(supported, value->dump()) == supported.end()) {
    refuse_value(key, join(supported, " or ") + " (nothing else is supported)");
  }
}

void Checkpoint::expect_each(const std::string& key,
                             const std::vector<std::string>& supported) const {
  const auto known = [&](const nlohmann::json& item) {
    return std::ranges::find(supported, item.dump()) != supported.end();
  };
  const nlohmann::json* list = find(key);
  if (list != nullptr && !(list->is_array() && std::all_of(list->begin(), list->end(), known))) {
    refuse_value(key, "a list of " + join(supported, " or ") + " (nothing else is supported)");
  }
}

std::vector<std::string> Checkpoint::texts(const std::string& key) const {
  const nlohmann::json* list = find(key);
  if (list != nullptr &&
      !(list->is_array() &&
        std::all_of(list->begin(), list->end(), std::mem_fn(&nlohmann::json::is_string)))) {
    refuse_value(key, "a list of strings");
  }
  return list != nullptr ? list->get<std::vector<std::string>>() : std::vector<std::string>{};
}

std::vector<std::string> Checkpoint::members(const std::string& key) const {
  std::vector<std::string> names;
  if (const nlohmann::json* object = find(key)) {
    if (!object->is_object()) {
      refuse_value(key, "an object");
    }
    for (const auto& item : object->items()) {
      names.push_back(item.key());
    }
  }
  return names;
}

bool Checkpoint::lists(const std::string& key, const std::string& item) const {
  const nlohmann::json* list = find(key);
  return list != nullptr && std::count(list->begin(), list->end(), nlohmann::json::parse(item)) > 0;
}

TensorSource Checkpoint::extract(const std::string& name) {
  auto entry = stored_.extract(name);
  if (!entry) {
    refuse("{}: tensor {} is missing", folder_.string(), name);
  }
  return std::move(entry.mapped());
}

void Checkpoint::take(const std::string& from, const std::string& to, const Transform& transform) {
  const auto apply = [&](const TensorSource& tensor) {
    return transform ? transform(tensor) : tensor;
  };
  add(to + ".weight", with_tensor(from + ".weight", apply));
  if (holds(from + ".bias")) {
    add(to + ".bias", with_tensor(from + ".bias", apply));
  }
}

void Checkpoint::take_in_layer(int64_t layer,
                               std::initializer_list<std::pair<const char*, const char*>> parts,
                               const Transform& transform) {
  for (const auto& [from, to] : parts) {
    take(fmt::format("layers.{}.{}", layer, from), fmt::format("blk.{}.{}", layer, to), transform);
  }
}

void Checkpoint::take_embedding(const std::string& from, bool tied_by_default) {
  const bool is_stored_as_head = !holds(from + ".weight") && holds("lm_head.weight") &&
                                 flag("tie_word_embeddings", tied_by_default);
  take(is_stored_as_head ? "lm_head" : from, "token_embd");
}

void Checkpoint::take_output(bool tied_by_default) {
  // Like transformers, we believe a stored head that is no copy over the flag.
  if (flag("tie_word_embeddings", tied_by_default) &&
      (!holds("lm_head.weight") ||
       same_content(stored_.at("lm_head.weight"), taken_.at("token_embd.weight")))) {
    stored_.erase("lm_head.weight");
  } else {
    take("lm_head", "output");
  }
}

void Checkpoint::drop_biases(std::string_view part) {
  std::erase_if(stored_, [&](const auto& entry) {
    const bool drops =
        entry.first.ends_with("_proj.bias") && entry.first.find(part) != std::string::npos;
    if (drops) {
      dropped_.push_back(entry.first);
    }
    return drops;
  });
}

std::vector<std::string> Checkpoint::warnings() const {
  std::vector<std::string> unused;
  for (const auto& [key, value] : config_->items()) {
    if (value.is_object() && key.starts_with("rope_")) {
      const nlohmann::json settings = value.flatten();
      for (const auto& [path, setting] : settings.items()) {
        const bool is_in_list =
            asked_.contains(key + path.substr(0, path.rfind('/'))) &&
            value.at(nlohmann::json::json_pointer(path).parent_pointer()).is_array();
        if (!setting.is_null() && setting != "default" && !asked_.contains(key + path) &&
            !is_in_list) {
          unused.push_back(printable(key + path));
        }
      }
    } else if (!value.is_null() && !asked_.contains(key) && !is_harmless_key(key)) {
      unused.push_back(printable(key));
    }
  }
  std::vector<std::string> all = warnings_;
  if (!unused.empty()) {
    all.push_back("these keys of config.json were not used: " + join(unused));
  }
  if (!dropped_.empty()) {
    all.push_back(
        fmt::format("{} stored biases, such as {}, were not used, since config.json describes a "
                    "model without them",
                    dropped_.size(), printable(dropped_.front())));
  }
  return all;
}

TensorSources Checkpoint::finish() {
  for (const auto& [name, tensor] : stored_) {
    if (!is_harmless_tensor(name)) {
      refuse("{}: tensor {} has no place in the model that config.json describes", folder_.string(),
             printable(name));
    }
  }
  return std::move(taken_);
}

ModelSource read_huggingface(const std::filesystem::path& folder) {
  Checkpoint checkpoint(folder);
  const std::string type = checkpoint.text("model_type", "");
  const Architecture& architecture =
      with_context((folder / "config.json").string(),
                   [&]() -> const Architecture& { return find_model_type(type); });
  const ModelConfig config = architecture.import_checkpoint(checkpoint);

  ModelSource source{
      .name = folder.string(), .tensors = checkpoint.finish(), .warnings = checkpoint.warnings()};
  write_config(config, source.metadata);
  if (has_huggingface_tokenizer(folder)) {
    source.add_tokenizer = [folder, config](Metadata& metadata) {
      return read_huggingface_tokenizer(folder, config.vocabulary, metadata);
    };
  }
  return source;
}

}  // namespace lockstep
