// What this build of llama.cpp offers, and a model that is loaded under a setup.
#pragma once

#include <sstream>

#include <llama-cpp.h>

#include "harness/adapters/llama.cpp/files.h"

namespace adapter {

/// The request is sound, and this build or machine cannot serve it.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The model is wrong.
struct BadInput : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline std::vector<ggml_backend_dev_t> devices_of(enum ggml_backend_dev_type type) {
  std::vector<ggml_backend_dev_t> devices;
  for (size_t index = 0; index < ggml_backend_dev_count(); ++index) {
    if (ggml_backend_dev_type(ggml_backend_dev_get(index)) == type) {
      devices.push_back(ggml_backend_dev_get(index));
    }
  }
  return devices;
}

inline bool has_gpu() {
  return !devices_of(GGML_BACKEND_DEVICE_TYPE_GPU).empty() ||
         !devices_of(GGML_BACKEND_DEVICE_TYPE_IGPU).empty();
}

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
  if (has_gpu()) {
    switches.update({{"env.GGML_CUDA_DISABLE_FUSION", "1"},
                     {"env.GGML_CUDA_DISABLE_GRAPHS", "1"},
                     {"gpu-layers", "0"}});
  }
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
            {"gpu-layers", has_gpu() ? "all" : "0"},
            {"split-mode", "layer"},
            {"tensor-split", ""},
            {"main-gpu", "0"},
            {"flash-attention", "auto"},
            {"engine.repack", Json::array({"on", "off"})},
            {"engine.kv-unified", Json::array({"off", "on"})}}},
          {"switches", switches},
          {"needs", Json::array({"gguf"})},
          {"has", {"cache", "nodes", "operands", "timer", "tokenizer"}}};
}

template <typename Mode = llama_split_mode>
Mode tensor_split_mode() {
  if constexpr (requires { Mode::LLAMA_SPLIT_MODE_TENSOR; }) {
    return Mode::LLAMA_SPLIT_MODE_TENSOR;
  }
  throw Unavailable("this build of llama.cpp has no split-mode tensor");
}

inline llama_model_ptr load_model(const std::string& path, const Json& setup) {
  llama_model_params params = llama_model_default_params();
  const std::string layers = setup.at("gpu-layers");
  if (layers != "0" && !has_gpu()) {
    throw Unavailable("this build of llama.cpp finds no GPU");
  }
  constexpr int32_t kEveryLayer = 1 << 20;
  params.n_gpu_layers = layers == "all" ? kEveryLayer : std::stoi(layers);
  // Or a GPU would still take the large batches.
  ggml_backend_dev_t none = nullptr;
  params.devices = layers == "0" ? &none : nullptr;
  const std::string mode = layers == "0" ? "layer" : setup.at("split-mode").get<std::string>();
  params.split_mode = mode == "row"      ? LLAMA_SPLIT_MODE_ROW
                      : mode == "tensor" ? tensor_split_mode()
                      : mode == "none"   ? LLAMA_SPLIT_MODE_NONE
                                         : LLAMA_SPLIT_MODE_LAYER;
  params.main_gpu = std::stoi(setup.at("main-gpu").get<std::string>());
  std::vector<float> shares;
  std::istringstream list(setup.at("tensor-split").get<std::string>());
  for (std::string share; std::getline(list, share, '/');) {
    shares.push_back(std::stof(share));
  }
  shares.resize(llama_max_devices());
  params.tensor_split = shares.data();
  params.use_extra_bufts = setup.at("engine.repack") == "on";
  return llama_model_ptr(llama_model_load_from_file(path.c_str(), params));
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
