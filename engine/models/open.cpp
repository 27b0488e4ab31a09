#include "engine/models/open.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "engine/base/error.h"
#include "engine/base/heartbeat.h"
#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/formats/gguf.h"
#include "engine/models/checkpoint.h"
#include "engine/models/synthetic.h"
#include "engine/models/usual_tensors.h"
#include "engine/tensor/finite.h"
#include "engine/text/keys.h"

namespace lockstep {
namespace {

/// Anyone may add keys under a name of their own, for a program of their own.
ModelSource with_foreign_keys_noted(ModelSource source) {
  const std::set<std::string> known = {"general", "tokenizer", "split", "quantize",
                                       source.metadata.text("general.architecture").value_or("")};
  std::set<std::string> foreign;
  for (const auto& entry : source.metadata.entries()) {
    if (const std::string owner = split(entry.first, '.').front(); !known.contains(owner)) {
      foreign.insert(printable(owner));
    }
  }
  if (!foreign.empty()) {
    source.warnings.push_back("its keys under these names were not used: " +
                              join({foreign.begin(), foreign.end()}));
  }
  return source;
}

/// A folder that people keep GGUF files in is easily taken for a model.
void refuse_gguf_folder(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".gguf") {
      files.insert(printable(entry.path().filename().string()));
    }
  }
  if (!files.empty() && !std::filesystem::exists(folder / "config.json", ignored)) {
    refuse("{}: this is a folder of GGUF files; name one of {}", folder.string(),
           join({files.begin(), files.end()}));
  }
}

ModelSource read_source(const std::string& name) {
  constexpr std::string_view kSynthetic = "synth:";
  if (name.starts_with(kSynthetic)) {
    return make_synthetic(name.substr(kSynthetic.size()));
  }
  std::error_code ignored;
  if (std::filesystem::is_directory(name, ignored)) {
    refuse_gguf_folder(name);
    return read_huggingface(name);
  }
  if (name.ends_with(".safetensors")) {
    refuse("{}: name its folder instead, which holds config.json too", name);
  }
  return with_foreign_keys_noted(with_usual_tensors(read_gguf(name)));
}

/// The type for rows that are not whole blocks of 256, as llama-quantize chooses it. For Q2_K and
/// Q3_K that takes Q4_0; ours is IQ4_NL, which stored goldens depend on.
DType short_block_type(DType type) {
  switch (type) {
    case DType::kQ4K:
      return DType::kQ5_0;
    case DType::kQ5K:
      return DType::kQ5_1;
    case DType::kQ6K:
      return DType::kQ8_0;
    default:
      return DType::kIq4Nl;
  }
}

/// llama.cpp's number for a file that is all of one type.
uint32_t file_type_of(DType type) {
  const std::map<DType, uint32_t> file_types = {
      {DType::kF32, 0},    {DType::kF16, 1},     {DType::kQ4_0, 2},    {DType::kQ4_1, 3},
      {DType::kQ8_0, 7},   {DType::kQ5_0, 8},    {DType::kQ5_1, 9},    {DType::kQ2K, 10},
      {DType::kQ3K, 11},   {DType::kQ4K, 14},    {DType::kQ5K, 16},    {DType::kQ6K, 18},
      {DType::kIq4Nl, 25}, {DType::kIq4Xs, 30},  {DType::kBf16, 32},   {DType::kMxfp4, 38},
      {DType::kIq1S, 24},  {DType::kIq1M, 31},   {DType::kIq2Xxs, 19}, {DType::kIq2Xs, 20},
      {DType::kIq2S, 28},  {DType::kIq3Xxs, 23}, {DType::kIq3S, 26}};
  return file_types.contains(type) ? file_types.at(type) : 0;
}

DType target_type(const std::string& name, const TensorType& stored, std::optional<DType> wanted) {
  constexpr std::array kAlwaysF32 = {".bias",
                                     "position_embd.weight",
                                     "token_types.weight",
                                     ".ffn_gate_inp.weight",
                                     ".ffn_gate_inp_shexp.weight",
                                     ".ssm_conv1d.weight",
                                     ".shortconv.conv.weight"};
  if (stored.shape.rank() < 2 ||
      std::ranges::any_of(kAlwaysF32, [&](const char* ending) { return name.ends_with(ending); })) {
    return DType::kF32;
  }
  const DType type = wanted.value_or(stored.dtype);
  if (stored.shape.width() % info(type).block_size == 0) {
    return type;
  }
  if (type == DType::kQ16) {
    return stored.dtype;
  }
  return stored.shape.width() % kBlockSize == 0 ? short_block_type(type) : DType::kF16;
}

}  // namespace

ModelSource open_model(const std::string& name, std::optional<DType> type) {
  ModelSource source = read_source(name);
  for (auto& [tensor_name, tensor] : source.tensors) {
    const DType target = target_type(tensor_name, tensor.type, type);
    if (tensor.type.dtype != DType::kI32 && tensor.type.dtype != target) {
      tensor =
          refusing_non_finite(converted(tensor, target),
                              fmt::format("{}: tensor {}", source.name, printable(tensor_name)),
                              fmt::format("a weight is too large for {}", name_of(target)));
    }
  }
  // A stored one may name a mixture, such as Q4_K_M.
  if (type || !source.metadata.contains("general.file_type")) {
    source.metadata.set("general.file_type", file_type_of(main_type(source)));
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

void add_tensors(const ModelSource& source, ThreadPool& pool, Digest& digest) {
  for (const auto& entry : source.tensors) {
    const TensorSource& tensor = entry.second;
    const int64_t rows = tensor.type.shape.rows();
    const int64_t step = tensor.rows_per_piece();
    std::vector<std::string> pieces(ceil_div(rows, step));
    pool.for_each(std::ssize(pieces), [&](int64_t piece, int /*worker*/) {
      pieces[piece] =
          Digest()
              .add_values<std::byte>(tensor.read(piece * step, min64(step, rows - piece * step)))
              .hex();
    });
    digest.add(entry.first).add(join(pieces));
    heartbeat();
  }
}

void complete_metadata(ModelSource& source) {
  if (source.add_tokenizer) {
    source.add_tokenizer(source.metadata);
  }
  if (!source.metadata.contains(tokenizer_keys::kModel)) {
    source.metadata.set(tokenizer_keys::kModel, std::string("no_vocab"));
  }
  source.metadata.set("general.quantization_version", uint32_t{2});
}

}  // namespace lockstep
