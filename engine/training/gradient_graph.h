// A model's own forward pass, its loss in predicting each next token, and the backward pass.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/models/model.h"
#include "engine/tensor/tensor.h"
#include "engine/training/gradients_of.h"

namespace lockstep {

/// Each token but the last predicts the next.
using Sequence = std::vector<Token>;

/// An evaluation holds whole sequences, each padded to the graph's length with tokens that predict
/// nothing. It is symbolic in their number.
class GradientGraph {
 public:
  struct Gradient {
    std::string name;  ///< Of the weight, or of the node that makes the layer's input.
    int layer;
    ValueId value;
  };

  /// Throws an InputError for quantised weights, and for an op that has no gradient rule.
  GradientGraph(const Model& model, int64_t length, GradientsOf wanted);

  const Graph& graph() const { return graph_; }
  int64_t length() const { return length_; }
  const ModelInputs& model_inputs() const { return inputs_; }

  /// Of each token, unscaled: [tokens, 1].
  ValueId losses() const { return losses_; }
  /// In the order of the forward pass.
  const std::vector<Gradient>& gradients() const { return gradients_; }

  Counts counts_for(int64_t sequences) const;

  /// The graph's inputs, for a loss of `scale` times the sum of the tokens' losses. Throws an
  /// InputError for a sequence that does not fit.
  std::map<ValueId, Tensor> inputs_for(std::span<const Sequence> sequences, float scale) const;

 private:
  Tensor mask() const;

  const Model& model_;
  int64_t length_;
  Graph graph_;
  ModelInputs inputs_{};
  ValueId targets_{};
  ValueId scales_{};
  ValueId mask_{};
  ValueId losses_{};
  std::vector<Gradient> gradients_;
};

/// The scale that makes the loss a mean over these sequences' predictions.
float mean_scale(std::span<const Sequence> sequences);

/// The length of the longest.
int64_t longest_of(std::span<const Sequence> sequences);

}  // namespace lockstep
