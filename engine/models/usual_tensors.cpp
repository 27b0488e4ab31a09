#include "engine/models/usual_tensors.h"

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/models/rearrange.h"

namespace lockstep {
namespace {

int usual_rank(std::string_view name) {
  if (name.ends_with("_exps.weight")) {
    return 3;
  }
  const bool is_vector =
      name.ends_with("_norm.weight") || name.ends_with(".bias") || name == "rope_freqs.weight";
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

}  // namespace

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
  return source;
}

}  // namespace lockstep
