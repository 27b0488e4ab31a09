// What a plan costs: memory on each device, transfers, and nodes left to another backend's kernels.
#pragma once

#include <map>
#include <set>
#include <string>

#include "engine/runtime/plan.h"

namespace lockstep {

struct Footprint {
  /// In bytes, but for the layers.
  struct OnDevice {
    std::set<int> layers;  ///< Those of which it runs any node.
    int64_t weights = 0;
    int64_t dequantised = 0;
    int64_t kv_cache = 0;
    int64_t scratch = 0;  ///< Inputs and activations included.

    int64_t bytes() const { return weights + dequantised + kv_cache + scratch; }
  };

  std::map<std::string, OnDevice> devices;  ///< By name.
  // Of an evaluation that fills the plan's capacity.
  int64_t transfers = 0;
  int64_t transferred_bytes = 0;
  int64_t kernel_calls = 0;
  /// For each bounded backend, the ops that the kernels of its exact sibling compute.
  std::map<const Backend*, std::set<std::string>> fallbacks;
};

Footprint footprint_of(const Plan& plan);

}  // namespace lockstep
