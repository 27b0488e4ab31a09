// What a difference in the logits amounts to.
#pragma once

#include "harness/explain/explanation.h"
#include "harness/explain/inquiry.h"

namespace lockstep {

/// The logits have a row for each of `outputs`. Side A is the reference.
LogitsReport compare_logits(Inquiry& inquiry, const Tensor& a, const Tensor& b,
                            const std::vector<TraceRow>& outputs);

}  // namespace lockstep
