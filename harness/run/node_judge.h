// Judges the nodes of a running model against the oracle, each on its own inputs. End to end there
// is no useful bound: with quantised activations, one changed ulp becomes 1e-2 in the logits.
#pragma once

#include <map>

#include "engine/models/model.h"
#include "engine/runtime/executor.h"
#include "harness/measure/judgement.h"
#include "reference/oracle/truth.h"

namespace lockstep {

/// The oracle's copies of a model's weights, or of their last rows, decoded once.
class OracleWeights {
 public:
  explicit OracleWeights(const Model& model) : model_(model) {}

  const oracle::Array& last_rows(const std::string& name, int64_t rows);

 private:
  const Model& model_;
  std::map<std::pair<std::string, int64_t>, oracle::Array> arrays_;
};

class NodeJudge final : public Observer {
 public:
  /// Unless `everything`, it judges a sample: of each node that computes, the last few tokens and
  /// weight rows, where tails go wrong, in the first evaluation that has outputs.
  NodeJudge(const Model& model, OracleWeights& weights, ThreadPool& pool, bool everything)
      : graph_(model.graph()), weights_(weights), pool_(pool), everything_(everything) {}

  /// To be called before each evaluation.
  void start_evaluation(bool has_outputs);

  void before(const Node& node, const Kernel& kernel, const KernelCall& call) override;
  void after(const Node& node, const Kernel& kernel, const KernelCall& call) override;

  /// Of the first node that broke its bound, or else of the product that came nearest.
  const Judgement& judgement() const { return judgement_; }

 private:
  bool judges(const Node& node) const;
  /// The part of an operand or output that is judged.
  TensorView sample(ValueId value, const TensorView& view) const;
  int64_t sampled_rows(const Node& node, const KernelCall& call) const;

  const Graph& graph_;
  OracleWeights& weights_;
  ThreadPool& pool_;
  bool everything_;
  bool active_ = false;
  bool sampled_ = false;
  std::array<oracle::Array, kMaxInputs> captured_;
  oracle::Question question_{};
  Judgement judgement_;
};

}  // namespace lockstep
