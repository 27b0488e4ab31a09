// The pieces from which an architecture writes its forward pass.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/graph/builder.h"
#include "engine/models/architecture.h"

namespace lockstep {

/// The role of each layer's last node, and that of the graph's.
inline constexpr std::string_view kLayerOutputRole = "layer_output";
inline constexpr std::string_view kLogitsRole = "logits";

/// What the caller fills before an evaluation. All are I32.
struct ModelInputs {
  ValueId tokens;       ///< [tokens]
  ValueId positions;    ///< [tokens], each within its own sequence.
  ValueId sequences;    ///< [tokens], rows of the page table.
  ValueId cells;        ///< [tokens], where each token's key and value go.
  ValueId page_table;   ///< [sequences, blocks]
  ValueId output_rows;  ///< [outputs], the tokens whose logits are wanted.
};

/// The tensors that a forward pass may ask for.
struct WeightCatalogue {
  std::function<bool(const std::string& name)> has;
  /// The type of a tensor that must exist with this shape.
  std::function<DType(const std::string& name, const Shape& shape)> require;
};

class Forward : public GraphBuilder {
 public:
  Forward(const Architecture& architecture, const ModelConfig& config, DType kv_type,
          WeightCatalogue catalogue);

  const ModelInputs& inputs() const { return inputs_; }
  const std::vector<LayerConfig>& layers() const { return layers_; }
  /// That of the current layer.
  const LayerConfig& layer_config() const { return layers_.at(layer()); }
  /// The state that the layers so far have declared.
  const StateSpec& state_spec() const { return state_; }

  /// Whether the model has this tensor, in the current layer.
  bool has(const std::string& name) const { return catalogue_.has(qualified(name)); }

  /// Rows of the table `name`.weight.
  ValueId embed(const std::string& name, int64_t rows, ValueId indices);

  /// x times `name`.weight, plus `name`.bias where the model has one.
  ValueId linear(const std::string& name, ValueId x, int64_t output_width);

  /// x times the matrices of ffn_`name`_exps.weight that `routes` choose.
  ValueId expert_linear(const std::string& name, ValueId x, ValueId routes, int64_t output_width);
  /// Computes each distinct RoPE table of the layers for the tokens' positions, with the divisors
  /// in rope_freqs.weight where the model has them. Call it before the first layer.
  void add_rope_tables();
  /// `op`, then times `name`.weight, plus `name`.bias where the model has one.
  ValueId norm(const std::string& name, const Op& op, ValueId x);

  /// Applies this layer's RoPE if it has one, declares and stores its keys and values, and attends
  /// over the cache. The operands are [tokens, heads, head_dim], and the result is
  /// [tokens, heads * head_dim].
  ValueId attend(ValueId queries, ValueId keys, ValueId values);

  ValueId finish_layer(ValueId residual, ValueId update);

  /// Keeps the tokens whose logits are wanted.
  ValueId select_outputs(ValueId x);
  /// Makes that all of them, so that the graph has no kOutputs.
  void want_every_token() { every_token_ = true; }

  /// Through output.weight, or the embedding where that is absent.
  ValueId logits(ValueId x);

 private:
  /// With the current layer's prefix.
  std::string qualified(const std::string& name) const;
  ValueId tensor(const std::string& name, const Shape& shape);
  ValueId add_bias(const std::string& name, ValueId x);
  ValueId output_of(NodeId node) const { return graph().node(node).output; }
  std::optional<NodeId> find_rope_table(const RopeTable& table) const;
  PagedTensor store(const std::string& role, ValueId cache, ValueId x);

  ModelConfig config_;
  DType kv_type_;
  WeightCatalogue catalogue_;
  ModelInputs inputs_;
  std::vector<LayerConfig> layers_;
  std::vector<NodeId> rope_tables_;
  StateSpec state_;
  bool every_token_ = false;
};

}  // namespace lockstep
