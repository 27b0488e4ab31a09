#include "engine/models/architecture.h"

#include "engine/base/strings.h"

namespace lockstep {

const Architecture& find_architecture(std::string_view name) {
  std::vector<std::string> known;
  for (const Architecture* architecture : {&kGpt2, &kLlama}) {
    if (architecture->name == name) {
      return *architecture;
    }
    known.emplace_back(architecture->name);
  }
  refuse_unknown("architecture", name, known);
}

}  // namespace lockstep
