// The sizes of the synthetic models.
#pragma once

#include <string>
#include <vector>

#include "engine/models/config.h"

namespace lockstep {

struct Recipe {
  std::string name;
  ModelConfig config;
  /// Endings of the tensors that it has, among those that an architecture can do without.
  std::vector<std::string_view> optional;
};

std::vector<Recipe> recipes();

}  // namespace lockstep
