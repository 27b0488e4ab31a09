// A text or a backward pass as one evaluation of Lockstep's graph, with all its tokens in one
// cache. The oracle runs it in that form, and each node can be taken out of it as an op instance.
#pragma once

#include "engine/math/random.h"
#include "harness/engines/model.h"
#include "harness/engines/script.h"
#include "harness/ops/instance.h"
#include "harness/trace/trace.h"
#include "reference/oracle/graph.h"

namespace lockstep {

/// By node: its output for every row, as F32 [rows, ...]. Null where it is not at hand.
using NodeValues = std::vector<std::shared_ptr<const Tensor>>;

/// A model's weight as an operand. Kernels read the device's own copy, as they do in the model.
Operand weight_operand(Model& model, const std::string& name);

/// What a backward pass comes to: its gradients or weights, without padding, and with no mark of
/// the batches.
class GradientResults {
 public:
  using Values = std::function<std::span<const float>(ValueId)>;

  GradientResults(const GradientGraph& graph, GradientsOf wanted);

  /// Takes in one evaluation.
  void add(std::span<const Sequence> sequences, const Values& outputs);
  /// Puts the weights in the place of their gradients.
  void set_weights(const std::function<std::span<const float>(const std::string&)>& weight);

  const std::vector<float>& token_losses() const { return token_losses_; }
  /// With a node of one row for each layer, and one for what lies outside the layers.
  Trace trace(ThreadPool& pool) const;

 private:
  std::vector<float>& part_for(const GradientGraph::Gradient& gradient);

  const GradientGraph& graph_;
  GradientsOf wanted_;
  std::vector<std::vector<float>> parts_;
  std::vector<float> token_losses_;
};

class ScriptGraph {
 public:
  /// Both outlive it, and it outlives the instances that it gives.
  ScriptGraph(SharedModel& model, const Script& script);

  const std::vector<Node>& nodes() const { return graph_->nodes(); }
  /// The nodes whose outputs a node reads.
  std::vector<size_t> reads(size_t node) const;
  /// A node on the inputs that `values` holds for it.
  OpInstance instance(size_t index, const NodeValues& values) const;

  /// With the inputs and the weights, for an evaluation of the caller's own.
  oracle::GraphRequest request() const;
  /// The layers' outputs and the results in float64, rounded to float32 at the very end.
  Trace run_oracle(ThreadPool& pool) const;
  /// Of the oracle's weight gradients, against finite differences of its loss.
  double derivative_error(math::Random random, ThreadPool& pool) const;

 private:
  void lay_out_text();
  Operand operand(size_t node, ValueId id, const NodeValues& values) const;
  Operand cache(ValueId id, const Tensor* rows) const;
  std::vector<BatchGroup> groups(const Node& node, int64_t batch) const;
  Trace run_oracle_backward(ThreadPool& pool) const;

  Model& model_;
  const Script& script_;
  const GradientGraph* gradients_ = nullptr;  ///< Null for a text.
  const Graph* graph_;
  ModelInputs ids_;
  Counts counts_;
  std::map<ValueId, Tensor> inputs_;
  std::map<ValueId, size_t> producers_;  ///< The node that writes each root.
};

}  // namespace lockstep
