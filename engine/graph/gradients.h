// Reverse-mode differentiation: appends a graph's backward pass to it.
#pragma once

#include <map>
#include <vector>

#include "engine/graph/builder.h"

namespace lockstep {

/// What attention's rule must know of an evaluation: it holds whole sequences of one length, one
/// after another, from an empty cache.
struct SequenceFrame {
  int64_t length;
  ValueId mask;  ///< [length, length]: 0 where a query sees a key, else minus infinity.
};

/// Given the `gradient` of some loss with respect to `result`, gives those with respect to
/// `wanted`, which are weights and results. Each has its value's elements, perhaps under more axes.
///
/// New nodes are in the layer of the node that they come from, and their roles begin with its role.
/// Rounding to the cache's type counts as no step. Throws an InputError for an op that has no rule.
std::map<ValueId, ValueId> differentiate(GraphBuilder& builder, ValueId result, ValueId gradient,
                                         const std::vector<ValueId>& wanted,
                                         const SequenceFrame& frame);

}  // namespace lockstep
