#include "engine/models/layers.h"

#include <algorithm>
#include <cmath>

namespace lockstep {

float inverse_root(double value) {
  return static_cast<float>(1 / std::sqrt(value));
}

LayerConfig default_layer(const ModelConfig& config, int layer) {
  const bool is_local = !config.is_global(layer);
  const int64_t head_dim =
      is_local && config.local_head_dim > 0 ? config.local_head_dim : config.head_dim;
  return {
      .heads = config.heads,
      .kv_heads = is_local && config.local_kv_heads > 0 ? config.local_kv_heads : config.kv_heads,
      .head_dim = head_dim,
      .window = is_local || config.global_period == 0 ? config.window : 0,
      .attention_scale = inverse_root(static_cast<double>(head_dim))};
}

int64_t StateSpec::recurrent_bytes() const {
  int64_t bytes = 0;
  for (const RecurrentState& state : recurrent) {
    bytes += state.type.bytes();
  }
  return bytes;
}

size_t StateSpec::kv_index(int layer) const {
  const auto found = std::ranges::find(kv, layer, &KvState::layer);
  if (found == kv.end()) {
    refuse("layer {} is not among the model's {} layers with keys and values", layer, kv.size());
  }
  return found - kv.begin();
}

}  // namespace lockstep
