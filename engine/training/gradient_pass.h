// A plan for a gradient graph and a fixed number of sequences.
#pragma once

#include "engine/runtime/executor.h"
#include "engine/training/gradient_graph.h"

namespace lockstep {

class GradientPass {
 public:
  /// `graph`, `weights` and `runtime` outlive it. Fusion elides no node that is `kept`.
  GradientPass(const GradientGraph& graph, Weights& weights, Runtime& runtime, int64_t sequences,
               const NodeFilter& kept = {});

  const Plan& plan() const { return executor_.plan(); }
  void set_tap(Tap* tap) { executor_.set_tap(tap); }

  /// One evaluation, forward and back. Gives the loss: `scale` times the sum of the tokens' losses,
  /// which are added in order in float64. The scale is the caller's, since a mean over the batch
  /// would make every gradient depend on the batch.
  double run(std::span<const Sequence> sequences, float scale);

  /// The last evaluation once more, a node at a time.
  void rerun(Observer& observer) { executor_.rerun(observer); }

  /// The graph's losses or one of its gradients, until the next evaluation.
  std::span<const float> values(ValueId output) const;

 private:
  const GradientGraph& graph_;
  Executor executor_;
};

}  // namespace lockstep
