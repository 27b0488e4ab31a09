// What an architecture declares about each layer: its configuration, and the state that it keeps
// between evaluations.
#pragma once

#include <optional>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/models/config.h"

namespace lockstep {

struct LayerRope {
  RopeTable table;  ///< Layers with equal tables share one node of the graph.
  RopeStyle style;
  bool takes_divisors = true;  ///< Those in rope_freqs.weight, where the model has them.
};

struct LayerConfig {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t window = 0;         ///< The keys that a token sees; zero for all.
  float attention_scale = 1;  ///< Multiplies the scores.
  std::optional<LayerRope> rope;
  bool has_sinks = false;
  /// The earlier layer whose cache it attends over. It then has no state of its own.
  std::optional<int> kv_source;
};

float inverse_root(double value);

/// The sizes and window of a global or a local layer, a scale of 1 / sqrt(head_dim), and no RoPE.
LayerConfig default_layer(const ModelConfig& config, int layer = 0);

/// The keys or the values of one layer, in the pages that the session's page table hands out.
struct PagedTensor {
  DType dtype;
  int64_t heads;
  int64_t head_dim;
  NodeId writer;  ///< The CacheWrite that stores it. Its output is the whole cache.

  /// The type of so many cells outside the cache.
  TensorType type_for(int64_t cells) const { return {dtype, {cells, heads, head_dim}}; }
};

/// The nodes that rotate a layer's keys just before they are stored. A context shift runs both
/// again.
struct KeyRotation {
  NodeId table;  ///< A RopeTable.
  NodeId rope;   ///< A Rope.
};

/// The state of one attention layer.
struct KvState {
  int layer;
  PagedTensor keys;
  PagedTensor values;
  std::optional<KeyRotation> rotation;
};

/// What one recurrent op keeps of a sequence, however long that is.
struct RecurrentState {
  int layer;
  TensorType type;
  NodeId node;  ///< Its first input has this state for each sequence.
};

/// All that a model keeps of a sequence between evaluations.
struct StateSpec {
  // Both are in the order of the layers.
  std::vector<KvState> kv;
  std::vector<RecurrentState> recurrent;

  /// Of one sequence.
  int64_t recurrent_bytes() const;

  /// The index in `kv` of a layer's state. Throws an InputError if the layer has none.
  size_t kv_index(int layer) const;
};

}  // namespace lockstep
