// Rules that pin nodes to backends: "matmul:cpu/attention@0-3:blas/@5:cpu".
#pragma once

#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/graph.h"

namespace lockstep {

/// SELECTOR[@FIRST[-LAST]]:BACKEND, where the selector is an op, a role, or nothing for any node.
struct PlaceRule {
  std::string text;
  std::string selector;
  int64_t first_layer = kNoLayer;
  int64_t last_layer = std::numeric_limits<int64_t>::max();
  std::string backend;

  bool matches(const Node& node) const;
};

class Placement {
 public:
  /// Throws an InputError for a malformed rule.
  explicit Placement(std::string_view rules);

  const std::vector<PlaceRule>& rules() const { return rules_; }

  /// The backend of the last rule that matches, or else `fallback`.
  const std::string& backend_for(const Node& node, const std::string& fallback) const;

  /// Throws an InputError if a rule matches no node: that is a slip, and would go unnoticed.
  void check_against(const Graph& graph) const;

 private:
  std::vector<PlaceRule> rules_;
};

}  // namespace lockstep
