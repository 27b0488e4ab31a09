#include "engine/models/usual_tensors.h"

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/models/architecture.h"
#include "engine/models/config_keys.h"
#include "engine/models/rearrange.h"

namespace lockstep {
namespace {

int usual_rank(std::string_view name) {
  if (name.ends_with("_exps.weight") || name.ends_with("_k_b.weight") ||
      name.ends_with("_v_b.weight")) {
    return 3;
  }
  const bool is_vector = name.ends_with("_norm.weight") || name == "rope_freqs.weight" ||
                         (name.ends_with(".bias") && !name.ends_with("_exps.bias"));
  return is_vector ? 1 : 2;
}

Shape without_padding(const Shape& padded, int rank) {
  Shape shape;
  for (int axis = 0; axis < padded.rank(); ++axis) {
    if (shape.rank() > 0 || padded[axis] != 1 || padded.rank() - axis <= rank) {
      shape.push_back(padded[axis]);
    }
  }
  return shape;
}

/// `stem` is as "blk.0.ffn_up".
void stack_experts(TensorSources& tensors, const std::string& stem) {
  std::vector<TensorSource> experts;
  while (auto entry = tensors.extract(fmt::format("{}.{}.weight", stem, experts.size()))) {
    const TensorType& type = entry.mapped().type;
    if (type.shape.rank() != 2 || (!experts.empty() && type != experts.front().type)) {
      refuse("tensor {} is {}, but experts must be matrices of one type and shape",
             printable(entry.key()), type.to_string());
    }
    experts.push_back(std::move(entry.mapped()));
  }
  if (!tensors.emplace(stem + "_exps.weight", stacked(std::move(experts))).second) {
    refuse("the experts of {} are stored both together and one by one", printable(stem));
  }
}

void add_new(TensorSources& tensors, const std::string& name, TensorSource tensor) {
  if (!tensors.emplace(name, std::move(tensor)).second) {
    refuse("tensor {} is stored both fused and by itself", printable(name));
  }
}

/// What the converter's --fuse-qkv and --fuse-gate-up-exps have joined. `layer` is as "blk.0.".
void unfuse(TensorSources& tensors, const std::string& layer, bool has_gates) {
  if (const auto fused = tensors.extract(layer + "ffn_gate_up_exps.weight")) {
    const std::array<TensorSource, 2> halves = matrix_halves(fused.mapped());
    add_new(tensors, layer + "ffn_gate_exps.weight", halves[0]);
    add_new(tensors, layer + "ffn_up_exps.weight", halves[1]);
  }
  const auto output = tensors.find(layer + "attn_output.weight");
  if (output == tensors.end()) {
    return;
  }
  const int64_t queries = output->second.type.shape.width() * (has_gates ? 2 : 1);
  for (const char* kind : {"weight", "bias"}) {
    const auto fused = tensors.extract(fmt::format("{}attn_qkv.{}", layer, kind));
    if (!fused) {
      continue;
    }
    const TensorType& type = fused.mapped().type;
    const int64_t keys = (type.shape[0] - queries) / 2;
    if (keys < 1 || queries + 2 * keys != type.shape[0] ||
        (type.shape.rank() == 1 && info(type.dtype).block_size > 1)) {
      refuse("tensor {} is {}, which is not {} queries with keys and values",
             printable(fused.key()), type.to_string(), queries);
    }
    for (const auto& [part, first, count] :
         {std::tuple('q', int64_t{0}, queries), std::tuple('k', queries, keys),
          std::tuple('v', queries + keys, keys)}) {
      add_new(tensors, fmt::format("{}attn_{}.{}", layer, part, kind),
              part_of(fused.mapped(), first, count));
    }
  }
}

}  // namespace

void drop_draft_layers(ModelSource& source, std::string_view architecture) {
  const KeyReader keys(source.metadata, architecture);
  const int64_t all = keys.size("block_count", {}, ModelConfig::kMostLayers);
  const int64_t layers = all - keys.count("nextn_predict_layers", all - 1);
  for (int64_t layer = layers; layer < all; ++layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    std::erase_if(source.tensors,
                  [&](const auto& entry) { return entry.first.starts_with(prefix); });
  }
  const KeyWriter writer(source.metadata, architecture);
  if (auto recurrent = keys.by_layer(kRecurrentLayersKey, all)) {
    recurrent->resize(layers);
    writer.set(kRecurrentLayersKey, *recurrent);
  }
  writer.set_size("block_count", layers);
  source.metadata.erase(keys("nextn_predict_layers"));
}

void split_rows(TensorSources& tensors, const std::string& fused, int64_t rows,
                const std::string& first, const std::string& second) {
  const auto both = tensors.extract(fused);
  if (!both) {
    return;
  }
  const TensorType& type = both.mapped().type;
  if (type.shape.rank() != 2 || type.shape[0] <= rows) {
    refuse("tensor {} is {}, and should have more than {} rows", fused, type.to_string(), rows);
  }
  add_new(tensors, first, part_of(both.mapped(), 0, rows));
  add_new(tensors, second, part_of(both.mapped(), rows, type.shape[0] - rows));
}

ModelSource with_usual_tensors(ModelSource source) {
  constexpr std::string_view kFirstExpert = ".0.weight";
  std::vector<std::string> stems;
  for (auto& [name, tensor] : source.tensors) {
    tensor.type.shape = without_padding(tensor.type.shape, usual_rank(name));
    if (name.ends_with(kFirstExpert) && name.find(".ffn_") != std::string::npos) {
      stems.push_back(name.substr(0, name.size() - kFirstExpert.size()));
    }
  }
  for (const std::string& stem : stems) {
    with_context(source.name, [&] { stack_experts(source.tensors, stem); });
  }
  const std::string family = source.metadata.text("general.architecture").value_or("");
  const bool is_gpt2 = family == "gpt2";  // Its graph has the fused matmul.
  const auto has_layer = [&](int layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    const auto first = source.tensors.lower_bound(prefix);
    return first != source.tensors.end() && first->first.starts_with(prefix);
  };
  for (int layer = 0; !is_gpt2 && has_layer(layer); ++layer) {
    with_context(source.name, [&] {
      unfuse(source.tensors, fmt::format("blk.{}.", layer), family.starts_with("qwen35"));
    });
  }
  const Architecture* architecture = architecture_named(family);
  if (architecture != nullptr && architecture->tidy_gguf != nullptr) {
    with_context(source.name, [&] { architecture->tidy_gguf(source); });
  }
  return source;
}

}  // namespace lockstep
