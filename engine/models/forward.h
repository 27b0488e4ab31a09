// The pieces from which an architecture writes its forward pass.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/graph/builder.h"
#include "engine/models/architecture.h"

namespace lockstep {

/// The role of each layer's last node, and those that the graph's last may have.
inline constexpr std::string_view kLayerOutputRole = "layer_output";
inline constexpr std::string_view kLogitsRole = "logits";
inline constexpr std::string_view kEmbeddingsRole = "embeddings";

/// What the caller fills before an evaluation. All are I32.
struct ModelInputs {
  ValueId tokens;       ///< [tokens]
  ValueId positions;    ///< [tokens], each within its own sequence.
  ValueId sequences;    ///< [tokens], rows of the page table.
  ValueId cells;        ///< [tokens], where each token's key and value go.
  ValueId page_table;   ///< [sequences, blocks]
  ValueId output_rows;  ///< [outputs], the tokens whose logits are wanted.

  // The others follow from those; see inference/derived_inputs.h.

  /// Layers with a window have pages of their own, of which they may need fewer.
  struct Window {
    ValueId cells;
    ValueId page_table;
  };
  std::optional<Window> window;

  /// An encoder's sequences are whole, and each has its output at its last token.
  struct Whole {
    ValueId token_types;     ///< [tokens], zeros.
    ValueId last_positions;  ///< [tokens], of each one's sequence.
    ValueId first_rows;      ///< [outputs]
  };
  std::optional<Whole> encoder;

  /// For layers that run for the outputs alone. Both are [outputs].
  struct OfOutputs {
    ValueId positions;
    ValueId sequences;
  };
  std::optional<OfOutputs> of_outputs;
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

  const ModelConfig& config() const { return config_; }
  /// Complete only after the last layer.
  const ModelInputs& inputs() const { return inputs_; }
  const std::vector<LayerConfig>& layers() const { return layers_; }
  /// That of the current layer.
  const LayerConfig& layer_config() const { return layers_.at(layer()); }
  /// The state that the layers so far have declared.
  const StateSpec& state_spec() const { return state_; }

  /// Whether the model has this tensor, in the current layer.
  bool has(const std::string& name) const { return catalogue_.has(qualified(name)); }

  /// A tensor of the model, in the current layer.
  ValueId tensor(const std::string& name, const Shape& shape);

  /// Rows of the table `name`.weight, which are as wide as the model unless a width is given.
  ValueId embed(const std::string& name, int64_t rows, ValueId indices, int64_t width = 0);

  /// x times `name`.weight, plus `name`.bias where the model has one.
  ValueId linear(const std::string& name, ValueId x, int64_t output_width);

  /// The same with the matrices and biases of ffn_`name`_exps that `routes` choose.
  ValueId expert_linear(const std::string& name, ValueId x, ValueId routes, int64_t output_width);
  /// Computes each distinct RoPE table of the layers for the tokens' positions. Call it before the
  /// first layer.
  void add_rope_tables();
  /// `op`, then times `name`.weight.
  ValueId scaled_norm(const std::string& name, const Op& op, ValueId x);
  /// The same, plus `name`.bias where the model has one.
  ValueId norm(const std::string& name, const Op& op, ValueId x) {
    return add_bias(name, scaled_norm(name, op, x));
  }

  /// `name`, as so many heads of this layer's.
  ValueId heads(const std::string& name, ValueId x, int64_t count) {
    return split_heads(linear(name, x, count * layer_config().head_dim), count);
  }

  /// Applies this layer's RoPE if it has one, declares and stores its keys and values, and attends
  /// over the cache. The operands are [tokens, heads, head_dim], and the result has the heads side
  /// by side.
  ValueId attend(ValueId queries, ValueId keys, ValueId values);
  /// The same in a layer that has a `kv_source`.
  ValueId attend(ValueId queries);

  /// Declares a state of this shape for each sequence, and applies a recurrent op to it and to
  /// `operands`.
  ValueId recur(const std::string& role, const Op& op, const Shape& state_shape,
                std::vector<ValueId> operands);
  /// The causal convolution of x with `name`.weight.
  ValueId convolve(const std::string& name, ValueId x);

  /// With `op`, which is an Add of the update unless the architecture says otherwise.
  ValueId finish_layer(ValueId residual, ValueId update, const Op& op = Add{});

  /// Keeps the tokens whose logits are wanted.
  ValueId select_outputs(ValueId x, const std::string& role = "output_rows");
  /// From here on layers run for those tokens alone. None of them may have a cache of its own.
  void attend_for_outputs();
  /// Makes that all of them, so that the graph has no kOutputs, and no inputs for windows.
  void want_every_token() { every_token_ = true; }

  /// Through output.weight, or the embedding where that is absent; and then the model's soft cap.
  ValueId logits(ValueId x);
  /// Of an encoder: each sequence's tokens, pooled and perhaps normalised.
  ValueId embeddings(ValueId x);

 private:
  /// With the current layer's prefix.
  std::string qualified(const std::string& name) const;
  ValueId add_bias(const std::string& name, ValueId x);
  ValueId output_of(NodeId node) const { return graph().node(node).output; }
  void add_rope_tables(const std::string& role, ValueId positions);
  bool divides(const LayerRope& rope) const;
  std::optional<NodeId> find_rope_table(const LayerRope& rope) const;
  ValueId rotate(const std::string& role, ValueId x);
  /// The cells and the page table of the current layer.
  ModelInputs::Window paging();
  PagedTensor store(const std::string& role, ValueId cache, ValueId x);
  ValueId attend_over(const KvState& state, ValueId queries);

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
