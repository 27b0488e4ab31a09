#include "engine/models/architecture.h"

#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr std::array kArchitectures = {&kGemma3, &kGpt2, &kLlama, &kQwen2, &kQwen3, &kQwen3Moe};

}  // namespace

const Architecture& find_model_type(std::string_view model_type) {
  std::vector<std::string> known;
  for (const Architecture* architecture : kArchitectures) {
    for (const std::string_view type : architecture->model_types) {
      if (type.empty()) {
        break;
      }
      if (type == model_type) {
        return *architecture;
      }
      known.emplace_back(type);
    }
  }
  refuse_unknown("architecture", model_type, known);
}

const Architecture& find_architecture(std::string_view name) {
  std::vector<std::string> known;
  for (const Architecture* architecture : kArchitectures) {
    if (architecture->name == name) {
      return *architecture;
    }
    known.emplace_back(architecture->name);
  }
  refuse_unknown("architecture", name, known);
}

}  // namespace lockstep
