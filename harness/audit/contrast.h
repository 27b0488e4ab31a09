// One run is kept, and another is compared with it as it plays.
#pragma once

#include "harness/audit/performer.h"

namespace lockstep {

/// A run's rows of every node that it showed.
struct Take {
  struct Row {
    uint64_t digest = 0;
    std::vector<float> values;
    std::string kernel;
  };
  struct Node {
    Location place;  ///< Without a token.
    bool layer_output = false;
    std::map<int64_t, Row> rows;
  };

  /// Rows go by their token's counterpart in the plain scripts; or else in the order of playing,
  /// which suits only another run of the same part.
  bool in_order = false;
  std::vector<Node> nodes;  ///< The logits last.
  std::map<int64_t, Moment> moments;
  Played played;
};

Take record_take(Performer& performer, const Part& part, Watch::Nodes nodes, bool in_order = false);

struct Contrast {
  struct Node {
    Location place;  ///< With the first token that differs.
    bool layer_output = false;
    std::optional<Both<Moment>> first;
    Both<std::string> kernels;
    std::optional<double> relative;  ///< If both runs gave its values.
  };

  std::vector<Node> nodes;  ///< Those that both have, in the take's order.
  LogitsReport logits;
  /// Of the tokens with logits: the last of those that differ most.
  Both<Moment> furthest;
  Both<std::optional<Moment>> not_finite;  ///< The first token with such logits.
  Played played;
  std::map<int32_t, std::vector<Token>> completions;  ///< By request.
  int64_t evaluations = 0;

  /// Null if nothing differs.
  const Node* first() const;
};

Contrast contrast(Performer& performer, const Take& take, const Part& part, Watch::Nodes nodes);

/// In their logits. It stops at the first that differ.
bool agree(Performer& performer, const Take& take, const Part& part);

}  // namespace lockstep
