#include "engine/models/open.h"

#include <algorithm>
#include <filesystem>

#include "engine/base/error.h"
#include "engine/formats/gguf.h"
#include "engine/models/checkpoint.h"
#include "engine/models/synthetic.h"
#include "engine/text/keys.h"

namespace lockstep {
namespace {

ModelSource read_source(const std::string& name) {
  constexpr std::string_view kSynthetic = "synth:";
  if (name.starts_with(kSynthetic)) {
    return make_synthetic(name.substr(kSynthetic.size()));
  }
  std::error_code ignored;
  if (std::filesystem::is_directory(name, ignored)) {
    return read_huggingface(name);
  }
  if (name.ends_with(".safetensors")) {
    refuse("{}: name its folder instead, which holds config.json too", name);
  }
  return read_gguf(name);
}

DType target_type(const std::string& name, const TensorType& stored, std::optional<DType> wanted) {
  if (stored.shape.rank() != 2 || name == "position_embd.weight") {
    return DType::kF32;
  }
  const DType type = wanted.value_or(stored.dtype);
  return stored.shape.width() % info(type).block_size == 0 ? type : DType::kF16;
}

}  // namespace

ModelSource open_model(const std::string& name, std::optional<DType> type) {
  ModelSource source = read_source(name);
  for (auto& [tensor_name, tensor] : source.tensors) {
    if (tensor.type.dtype != DType::kI32) {
      tensor = converted(tensor, target_type(tensor_name, tensor.type, type));
    }
  }
  return source;
}

DType main_type(const ModelSource& source) {
  std::map<DType, int64_t> weights = {{DType::kF32, 0}};
  for (const auto& [name, tensor] : source.tensors) {
    weights[tensor.type.dtype] += tensor.type.shape.elements();
  }
  return std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

void complete_metadata(ModelSource& source) {
  if (source.add_tokenizer) {
    source.add_tokenizer(source.metadata);
  }
  if (!source.metadata.contains(tokenizer_keys::kModel)) {
    source.metadata.set(tokenizer_keys::kModel, std::string("no_vocab"));
  }
  const std::map<DType, uint32_t> file_types = {
      {DType::kF32, 0}, {DType::kF16, 1}, {DType::kQ4, 2}, {DType::kQ8, 7}, {DType::kBf16, 32}};
  source.metadata.set("general.file_type", file_types.at(main_type(source)));
  source.metadata.set("general.quantization_version", uint32_t{2});
}

}  // namespace lockstep
