#include "engine/models/architecture.h"

#include <algorithm>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr std::array kArchitectures = {&kBert,   &kDeepSeek, &kGemma3,  &kGemma4,   &kGpt2,
                                       &kGptOss, &kLfm2,     &kLfm2Moe, &kLlama,    &kQwen2,
                                       &kQwen3,  &kQwen3Moe, &kQwen35,  &kQwen35Moe};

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

const Architecture* architecture_named(std::string_view name) {
  const auto* const found = std::ranges::find(kArchitectures, name, &Architecture::name);
  return found == kArchitectures.end() ? nullptr : *found;
}

const Architecture& find_architecture(std::string_view name) {
  if (const Architecture* architecture = architecture_named(name)) {
    return *architecture;
  }
  std::vector<std::string> known;
  known.reserve(kArchitectures.size());
  for (const Architecture* architecture : kArchitectures) {
    known.emplace_back(architecture->name);
  }
  refuse_unknown("architecture", name, known);
}

}  // namespace lockstep
