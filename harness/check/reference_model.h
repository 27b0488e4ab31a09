// Runs part of a model in float64, on an engine's own input to that part.
#pragma once

#include <memory>
#include <span>

#include "harness/engines/script_graph.h"
#include "reference/oracle/imitation.h"

namespace lockstep {

/// The nodes after one layer's output, or from the tokens on if that is null, up to a later layer's
/// output or the logits.
struct Section {
  const Node* from = nullptr;
  const Node* to = nullptr;
  /// An earlier layer's output, if the section attends over a cache that is made of it.
  const Node* also_from = nullptr;

  auto operator<=>(const Section& section) const = default;
};

/// A node that chooses experts, in the present context or in one before a shift.
struct Router {
  int context = 0;  ///< The shifts before it.
  const Node* node = nullptr;

  const Route& op() const { return std::get<Route>(node->op); }
  /// Whether its scores have a bias, and so are no probabilities.
  bool is_biased() const { return node->inputs.front() != node->inputs.back(); }
  auto operator<=>(const Router& router) const = default;
};

/// A model on some whole sequences.
class ReferenceModel {
 public:
  /// `model` and `pool` outlive it.
  ReferenceModel(SharedModel& model, std::span<const BatchToken> tokens, ThreadPool& pool);
  ReferenceModel(const ReferenceModel&) = delete;
  ReferenceModel& operator=(const ReferenceModel&) = delete;

  /// After a context shift: the first tokens entered the cache as these `rows` of an `earlier`
  /// context, and so have the layer outputs that they had there.
  void carry(std::unique_ptr<ReferenceModel> earlier, std::vector<int64_t> rows);

  /// The context in which a token entered the cache, and its row there.
  std::pair<int, int64_t> origin_of(int64_t token) const;

  struct Hooks {
    std::optional<oracle::Imitation> imitation;
    std::function<void(const Router&, oracle::Array& scores)> before_route;
    std::function<void(const Node&, const oracle::Array&)> observe;
  };

  /// `input` is the output of `section.from`, and then that of `also_from`.
  std::vector<float> run(const Section& section, std::span<const float> input, Hooks hooks) const;

  const Model& model() const { return model_; }
  const Graph& graph() const { return model_.graph(); }
  const std::vector<BatchToken>& tokens() const { return tokens_; }
  /// The token of each of a node's rows.
  const std::vector<int64_t>& tokens_of(const Node& node) const;
  /// The values in one of those rows.
  int64_t width_of(const Node& node) const;
  ThreadPool& pool() const { return pool_; }

 private:
  const Model& model_;
  std::vector<BatchToken> tokens_;
  Script script_;
  ScriptGraph graph_;
  ThreadPool& pool_;
  std::vector<int64_t> all_;
  std::vector<int64_t> outputs_;
  std::unique_ptr<ReferenceModel> earlier_;
  std::vector<int64_t> carried_;
  int shifts_ = 0;
};

}  // namespace lockstep
