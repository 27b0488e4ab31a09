#include "engine/models/local_layers.h"

#include <algorithm>

namespace lockstep {
namespace {

/// Returns whether the period accounts for all of `is_local`.
bool set_period(const std::vector<int32_t>& is_local, ModelConfig& config) {
  config.global_period = std::ranges::find(is_local, 0) - is_local.begin() + 1;
  return is_local == by_layer_kind(config, 1, 0);
}

}  // namespace

void read_global_period(const KeyReader& keys, int64_t usual, ModelConfig& config) {
  const auto is_local = keys.by_layer(kWindowPatternKey, config.layers);
  if (!is_local) {
    config.global_period = keys.size(kWindowPatternKey, usual);
  } else if (!set_period(*is_local, config)) {
    refuse("{}: the layers without a window must come at equal steps", keys(kWindowPatternKey));
  }
  config.global_period = config.window > 0 ? config.global_period : 0;
}

void import_global_period(const Checkpoint& checkpoint, int64_t usual, ModelConfig& config) {
  config.global_period = usual;
  checkpoint.expect_each("layer_types", {R"("full_attention")", R"("sliding_attention")"});
  std::vector<int32_t> is_local;
  for (const std::string& kind : checkpoint.texts("layer_types")) {
    is_local.push_back(kind == "sliding_attention" ? 1 : 0);
  }
  if (!is_local.empty() &&
      (std::ssize(is_local) != config.layers || !set_period(is_local, config))) {
    checkpoint.refuse_value("layer_types",
                            "one for each layer, with full_attention at equal steps");
  }
}

std::vector<int32_t> by_layer_kind(const ModelConfig& config, int64_t local, int64_t global) {
  std::vector<int32_t> values(config.layers);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    values[layer] = static_cast<int32_t>(config.is_global(layer) ? global : local);
  }
  return values;
}

}  // namespace lockstep
