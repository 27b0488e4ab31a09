// What this build of llama.cpp offers, and a model that is loaded under a setup.
#pragma once

#include <sstream>

#include <llama-cpp.h>

#include "harness/adapters/llama.cpp/devices.h"

namespace adapter {

/// "AVX2 FMA LLAMAFILE BLAS", from text such as "CPU : AVX2 = 1 | FMA = 1 | ".
inline std::string features() {
  std::istringstream text(llama_print_system_info());
  std::string found;
  std::string name;
  std::string before;
  for (std::string word; text >> word; name = std::exchange(before, word)) {
    found += before == "=" && word == "1" ? " " + name : "";
  }
  for (ggml_backend_dev_t device : devices_of(GGML_BACKEND_DEVICE_TYPE_ACCEL)) {
    found += std::string(" ") + ggml_backend_dev_description(device);
  }
  return found.empty() ? "generic" : found.substr(1);
}

inline Json describe() {
  if (ggml_backend_dev_count() == 0) {
    throw Unavailable(
        "llama.cpp found no backend for the CPU, such as libggml-cpu.so, "
        "in " LOCKSTEP_LLAMA_BACKENDS);
  }
  std::string hardware;
  for (const auto type : {GGML_BACKEND_DEVICE_TYPE_GPU, GGML_BACKEND_DEVICE_TYPE_IGPU,
                          GGML_BACKEND_DEVICE_TYPE_CPU}) {
    for (ggml_backend_dev_t device : devices_of(type)) {
      hardware += std::string(hardware.empty() ? "" : ", ") + ggml_backend_dev_description(device);
    }
  }
  Json switches = {
      {"flash-attention", "off"}, {"engine.repack", "off"}, {"env.GGML_CPU_DISABLE_FUSION", "1"}};
  if (!gpus().empty()) {
    switches.update({{"env.GGML_CUDA_DISABLE_FUSION", "1"},
                     {"env.GGML_CUDA_DISABLE_GRAPHS", "1"},
                     {"gpu-layers", "0"}});
  }
  Json devices = Json::array();
  for (const Target& target : all_targets()) {
    devices.insert(devices.begin(), target.word());
  }
  const Json on = Json::array({"on", "off"});
  const Json cache_types =
      Json::array({"auto", "f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"});
  return {{"protocol", 1},
          {"promise", "bounded"},
          {"facts",
           {{"library", "llama.cpp"},
            {"version", std::string("ggml ") + ggml_version() + " " + ggml_commit()},
            {"core", features()},
            {"hardware", hardware}}},
          {"axes",
           {{"llama-build", ""},
            {"threads", ""},
            {"gpu-layers", !gpus().empty() ? "all" : "0"},
            {"split-mode", "layer"},
            {"tensor-split", ""},
            {"main-gpu", "0"},
            {"flash-attention", "auto"},
            {"devices", ""},
            {"n-cpu-moe", "0"},
            {"override-tensor", ""},
            {"engine.cache-type-k", cache_types},
            {"engine.cache-type-v", cache_types},
            {"engine.parallel", "1"},
            {"engine.repack", on},
            {"engine.mmap", on},
            {"engine.kv-offload", on},
            {"engine.op-offload", on},
            {"engine.swa-full", Json::array({"auto", "on", "off"})},
            {"engine.kv-unified", Json::array({"off", "on"})}}},
          {"switches", switches},
          {"needs", Json::array({"gguf"})},
          {"devices", devices},
          {"has", {"cache", "embeddings", "nodes", "operands", "ops", "timer", "tokenizer"}}};
}

template <typename Mode = llama_split_mode>
Mode tensor_split_mode() {
  if constexpr (requires { Mode::LLAMA_SPLIT_MODE_TENSOR; }) {
    return Mode::LLAMA_SPLIT_MODE_TENSOR;
  }
  throw Unavailable("this build of llama.cpp has no split-mode tensor");
}

template <typename Params>
void turn_off_mmap(Params& params) {
  if constexpr (requires { params.use_mmap; }) {
    params.use_mmap = false;
  } else {
    params.load_mode = decltype(params.load_mode)::LLAMA_LOAD_MODE_NONE;
  }
}

/// The GPUs that a setup names, and then null. Empty for all.
inline std::vector<ggml_backend_dev_t> devices_for(const Json& setup) {
  std::vector<ggml_backend_dev_t> devices;
  for (const std::string& word : split(setup.at("devices"), '/')) {
    if (const Target target = find_target(word); target.is_gpu()) {
      devices.push_back(target.device);
    } else if (word != "cpu") {
      throw Unavailable(word + " runs single ops; a model has it as llama.cpp sees fit");
    }
  }
  // Without a layer, a GPU would still take the large batches.
  if (setup.at("gpu-layers") == "0" || !setup["devices"].get<std::string>().empty()) {
    devices.push_back(nullptr);
  }
  return devices;
}

/// Patterns of weights' names, each with where they are kept.
inline std::vector<std::pair<std::string, ggml_backend_buffer_type_t>> overrides_for(
    const Json& setup) {
  std::vector<std::pair<std::string, ggml_backend_buffer_type_t>> overrides;
  for (const std::string& rule : split(setup.at("override-tensor"), ';')) {
    const size_t equals = rule.rfind('=');
    overrides.emplace_back(rule.substr(0, equals), find_target(rule.substr(equals + 1)).weights);
  }
  constexpr int kMostLayers = 1024;
  for (int layer = 0;
       layer < std::min(std::stoi(setup.at("n-cpu-moe").get<std::string>()), kMostLayers);
       ++layer) {
    overrides.emplace_back(
        "blk\\." + std::to_string(layer) + "\\.ffn_(up|down|gate|gate_up)_(ch|)exps",
        ggml_backend_dev_buffer_type(cpu()));
  }
  return overrides;
}

inline llama_model_ptr load_model(const std::string& path, const Json& setup) {
  llama_model_params params = llama_model_default_params();
  const std::string layers = setup.at("gpu-layers");
  if (layers != "0" && gpus().empty()) {
    throw Unavailable("this build of llama.cpp finds no GPU");
  }
  constexpr int32_t kEveryLayer = 1 << 20;
  params.n_gpu_layers = layers == "all" ? kEveryLayer : std::stoi(layers);
  std::vector<ggml_backend_dev_t> devices = devices_for(setup);
  params.devices = devices.empty() ? nullptr : devices.data();
  const std::string mode =
      devices.size() == 1 ? "layer" : setup.at("split-mode").get<std::string>();
  params.split_mode = mode == "row"      ? LLAMA_SPLIT_MODE_ROW
                      : mode == "tensor" ? tensor_split_mode()
                      : mode == "none"   ? LLAMA_SPLIT_MODE_NONE
                                         : LLAMA_SPLIT_MODE_LAYER;
  params.main_gpu = std::stoi(setup.at("main-gpu").get<std::string>());
  std::vector<float> shares;
  for (const std::string& share : split(setup.at("tensor-split"), '/')) {
    shares.push_back(std::stof(share));
  }
  shares.resize(llama_max_devices());
  params.tensor_split = shares.data();
  const auto rules = overrides_for(setup);
  std::vector<llama_model_tensor_buft_override> overrides(rules.size() + 1);
  std::ranges::transform(rules, overrides.begin(), [](const auto& rule) {
    return llama_model_tensor_buft_override{rule.first.c_str(), rule.second};
  });
  params.tensor_buft_overrides = rules.empty() ? nullptr : overrides.data();
  params.use_extra_bufts = setup.at("engine.repack") == "on";
  if (setup.at("engine.mmap") == "off") {
    turn_off_mmap(params);
  }
  return llama_model_ptr(llama_model_load_from_file(path.c_str(), params));
}

/// Empty if the model's file has no such key for its architecture.
inline std::string model_key(const llama_model* model, const std::string& key) {
  const auto value = [&](const std::string& name) {
    std::array<char, 128> text{};
    llama_model_meta_val_str(model, name.c_str(), text.data(), text.size());
    return std::string(text.data());
  };
  return value(value("general.architecture") + "." + key);
}

/// A reranker's is its number of scores.
inline int64_t embedding_width(const llama_model* model) {
  if (model_key(model, "pooling_type") == std::to_string(LLAMA_POOLING_TYPE_RANK)) {
    return llama_model_n_cls_out(model);
  }
  return llama_model_n_embd_out(model);
}

/// `axis` is that of the keys or of the values.
inline ggml_type cache_type(const Json& loaded, const char* axis) {
  const std::string named = loaded.at("setup").at(axis);
  return type_named(named == "auto" ? loaded.at("kv_type").get<std::string>() : named);
}

/// The fewest bits of a cached value, if they are fewer than F16's.
inline std::optional<int> cache_bits(const Json& loaded) {
  std::optional<int> fewest;
  for (const char* axis : {"engine.cache-type-k", "engine.cache-type-v"}) {
    if (const ggml_type type = cache_type(loaded, axis);
        type != GGML_TYPE_F16 && type != GGML_TYPE_F32) {
      const std::string name = ggml_type_name(type);
      const int bits = type == GGML_TYPE_BF16 ? 8 : name[name.find('q') + 1] - '0';
      fewest = std::min(bits, fewest.value_or(bits));
    }
  }
  return fewest;
}

/// Text is read as llama-perplexity reads it, unless its control tokens are to be `parsed`.
inline Json tokenize(const llama_model* model, const std::string& text, bool parsed) {
  const llama_vocab* vocabulary = llama_model_get_vocab(model);
  const auto length = static_cast<int32_t>(text.size());
  std::vector<llama_token> tokens(
      -llama_tokenize(vocabulary, text.data(), length, nullptr, 0, true, parsed));
  llama_tokenize(vocabulary, text.data(), length, tokens.data(),
                 static_cast<int32_t>(tokens.size()), true, parsed);
  Json answer = {{"tokens", tokens}};
  if (llama_vocab_get_add_bos(vocabulary)) {
    answer["bos"] = llama_vocab_bos(vocabulary);
  }
  return answer;
}

}  // namespace adapter
