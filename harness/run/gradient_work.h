// A gradient case's sequences, and how a batch size cuts them.
#pragma once

#include "engine/training/gradient_pass.h"
#include "harness/run/workload.h"

namespace lockstep {

class GradientWork {
 public:
  /// `model` outlives it.
  GradientWork(Model& model, const Workload& workload, GradientsOf wanted);

  const GradientGraph& graph() const { return graph_; }
  GradientsOf wanted() const { return wanted_; }
  const std::vector<Sequence>& sequences() const { return sequences_; }
  /// It makes the loss a mean over the whole case, whatever the batch.
  float scale() const { return mean_scale(sequences_); }

  /// With the padding.
  int64_t tokens() const { return std::ssize(sequences_) * graph_.length(); }
  /// The fewest tokens in a batch: a sequence, or for weights all. Their gradients are sums over
  /// the batch, which so belongs to the case and not to the setup.
  int64_t grain() const { return wanted_ == GradientsOf::kWeights ? tokens() : graph_.length(); }
  int64_t sequences_per_batch(int64_t batch) const;

  /// Returns whether to go on. It runs the pass.
  using Visit = std::function<bool(GradientPass& pass, std::span<const Sequence> sequences)>;
  void for_each_batch(Runtime& runtime, int64_t batch, const NodeFilter& kept,
                      const Visit& visit) const;

 private:
  Model& model_;
  GradientsOf wanted_;
  std::vector<Sequence> sequences_;
  GradientGraph graph_;
};

}  // namespace lockstep
