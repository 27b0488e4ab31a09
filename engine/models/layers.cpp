#include "engine/models/layers.h"

#include <algorithm>
#include <cmath>

namespace lockstep {

LayerConfig default_layer(const ModelConfig& config) {
  const double scale = 1 / std::sqrt(static_cast<double>(config.head_dim));
  return {.heads = config.heads,
          .kv_heads = config.kv_heads,
          .head_dim = config.head_dim,
          .window = config.window,
          .attention_scale = static_cast<float>(scale)};
}

size_t StateSpec::kv_index(int layer) const {
  const auto found = std::ranges::find(kv, layer, &KvState::layer);
  if (found == kv.end()) {
    refuse("layer {} is not among the model's {} layers with keys and values", layer, kv.size());
  }
  return found - kv.begin();
}

}  // namespace lockstep
