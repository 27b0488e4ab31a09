// What a difference in the logits amounts to.
#pragma once

#include <functional>

#include "engine/base/thread_pool.h"
#include "harness/explain/explanation.h"
#include "harness/trace/trace.h"

namespace lockstep {

/// A mean KL divergence that deserves a warning. Quantised activations give about a tenth of this.
inline constexpr double kLargeDivergence = 0.02;

bool is_finite(std::span<const float> values);

using TokenText = std::function<std::optional<std::string>(int32_t token)>;

/// The logits have a row for each of `outputs`. Side A is the reference. `text_of` may be null.
LogitsReport compare_logits(std::span<const float> a, std::span<const float> b,
                            const std::vector<TraceRow>& outputs, const TokenText& text_of,
                            ThreadPool& pool);

}  // namespace lockstep
