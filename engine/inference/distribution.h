// What a row of logits says about the next token, in float64 and without the C library.
#pragma once

#include <span>

#include "engine/text/tokenizer.h"

namespace lockstep {

/// The first of the largest logits. NaN is never the largest.
Token most_likely(std::span<const float> logits);

/// log(sum(exp(logits))); a token's log-probability is its logit minus this.
double log_partition(std::span<const float> logits);

/// KL(p || q) in nats, given the rows' log_partition().
double kl_divergence(std::span<const float> p, double p_partition, std::span<const float> q,
                     double q_partition);

}  // namespace lockstep
