// Plain gradient descent on a model's weights.
#pragma once

#include "engine/training/gradient_pass.h"

namespace lockstep {

/// The weights are kept and updated on the host in F32. Each step rounds them to their stored
/// types, and loads them anew.
class Descent {
 public:
  /// `graph` is of the model's weights. Both outlive this.
  Descent(const Model& model, const GradientGraph& graph);
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;

  /// weight -= rate * gradient, in two roundings. Gives the loss before the step.
  double step(Runtime& runtime, std::span<const Sequence> sequences, float scale, float rate);

  /// Of the weights as they are.
  double loss(Runtime& runtime, std::span<const Sequence> sequences, float scale) const;

  std::span<const float> weight(const std::string& name) const { return weights_.at(name); }

 private:
  Weights current() const;

  const GradientGraph& graph_;
  std::map<std::string, std::vector<float>> weights_;
  TensorSources sources_;  ///< They read `weights_`, whose vectors never move.
};

}  // namespace lockstep
