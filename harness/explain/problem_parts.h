// Smaller and simpler problems, made from one that a model posed.
#pragma once

#include <span>

#include "harness/records/record.h"

namespace lockstep {

/// Some indices of a tensor's first axis.
Tensor take_rows(const Tensor& tensor, std::span<const int64_t> rows);

/// The problem for some of its tokens, and for a product perhaps some rows of its weight. Of a
/// get_rows table, only the rows that are read stay if `trim_table`. No weight is resident.
Problem with_tokens(const Problem& problem, std::span<const int64_t> tokens,
                    std::span<const int64_t> weight_rows = {}, bool trim_table = false);

/// With zero-mean normal values in place of the activations and the live cells of the cache.
Problem randomised(Problem problem);

}  // namespace lockstep
