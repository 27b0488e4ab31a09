// Judges the nodes of a running model against the oracle, each on its own inputs. End to end there
// is no useful bound: with quantised activations, one changed ulp becomes 1e-2 in the logits.
#pragma once

#include <map>

#include "engine/models/model.h"
#include "engine/runtime/executor.h"
#include "engine/tensor/tensor.h"
#include "harness/measure/judgement.h"
#include "reference/oracle/truth.h"

namespace lockstep {

/// The oracle's copies of a model's weights. Those of a small model are decoded only once.
class OracleWeights {
 public:
  explicit OracleWeights(const Model& model) : model_(model) {}

  /// `spare` holds the result if it is too large to keep.
  const oracle::Array& whole(const std::string& name, oracle::Array& spare);
  oracle::Array rows(const std::string& name, const std::vector<int64_t>& indices) const;

 private:
  const Model& model_;
  std::map<std::string, oracle::Array> kept_;
  int64_t kept_values_ = 0;
};

class NodeJudge final : public Observer {
 public:
  /// Unless `everything`, it judges a sample of the first evaluation that has outputs: of each node
  /// that computes, the first and last tokens and weight rows, and others drawn anew for each node.
  NodeJudge(const Graph& graph, OracleWeights& weights, ThreadPool& pool, bool everything)
      : graph_(graph), weights_(weights), pool_(pool), everything_(everything) {}

  /// To be called for each evaluation. Returns whether it wants to see this one.
  bool start_evaluation(bool has_outputs);

  /// An evaluation that it saw did not end in production's bits.
  void note_other_bits() { saw_other_bits_ = true; }
  bool saw_other_bits() const { return saw_other_bits_; }

  void before(const Node& node, const Kernel& kernel, const KernelCall& call) override;
  void after(const Node& node, const Kernel& kernel, const KernelCall& call) override;

  /// Of the first node that broke its bound, or else of the product that came nearest.
  const Judgement& judgement() const { return judgement_; }

 private:
  bool judges(const Node& node) const;
  /// The tokens of an operand or output that are judged.
  Tensor fetch(const Node& node, ValueId value, const TensorView& view, Stream& stream) const;

  const Graph& graph_;
  OracleWeights& weights_;
  ThreadPool& pool_;
  bool everything_;
  bool saw_other_bits_ = false;
  bool sampled_ = false;
  Judgement judgement_;

  // Of the node that is running. An empty list stands for all.
  std::vector<int64_t> tokens_;
  std::vector<int64_t> weight_rows_;
  std::array<oracle::Array, kMaxInputs> captured_;
  oracle::Question question_{};
};

}  // namespace lockstep
