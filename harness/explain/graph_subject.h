// A subject that is a model's graph. A node's site is made from the rows of the nodes that it
// reads.
#pragma once

#include <map>

#include "harness/explain/subject.h"

namespace lockstep {

class GraphSubject : public Subject {
 public:
  std::string name() const override { return name_; }
  int64_t tokens() const override { return counts_.tokens; }
  const std::vector<Node>& nodes() const override { return graph_.nodes(); }
  bool is_model() const override { return true; }

  std::vector<size_t> reads(size_t node) const override;
  Site site(size_t index, const NodeValues& values) override;

 protected:
  /// `counts` are those of all the tokens in one evaluation.
  GraphSubject(std::string name, Model& model, const Graph& graph, const ModelInputs& inputs,
               const Counts& counts);

  /// One of the graph's inputs, in that evaluation.
  virtual Tensor input(ValueId id) const = 0;
  /// How a batch size cuts a node's rows.
  virtual std::vector<Stretch> stretches(const Node& node, int64_t batch) const = 0;

  Model& model() const { return model_; }
  const Graph& graph() const { return graph_; }

 private:
  Operand operand(size_t node, ValueId id, const NodeValues& values);
  Operand weight(const std::string& name);
  Operand cache(ValueId id, const Tensor* rows) const;

  std::string name_;
  Model& model_;
  const Graph& graph_;
  ValueId cells_;
  Counts counts_;
  std::map<ValueId, size_t> producers_;  ///< The node that writes each root.
  ThreadPool pool_;
  std::string weight_name_;  ///< Of the last one read, which the other side wants next.
  Tensor weight_;
};

}  // namespace lockstep
