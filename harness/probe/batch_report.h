// What `probe` prints.
#pragma once

#include <string>
#include <vector>

#include "harness/probe/batch_map.h"

namespace lockstep {

struct ProbedProduct {
  TensorType weight;
  std::vector<std::string> roles;  ///< Of the model's nodes that have this weight type.
  BatchMap map;
};

std::string probe_text(const std::vector<ProbedProduct>& products,
                       const std::vector<int64_t>& tried, const std::string& setup,
                       const Facts& facts);

std::string probe_json(const std::vector<ProbedProduct>& products, const std::string& setup,
                       const Facts& facts);

}  // namespace lockstep
