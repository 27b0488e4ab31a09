// Drawing the next token. A draw has no state, so a seed gives the same text in any company.
#pragma once

#include <cstdint>
#include <span>

#include "engine/text/tokenizer.h"

namespace lockstep {

/// The filters apply in this order, which is llama.cpp's, and the temperature after them. Among
/// equal logits the lower token ranks first. The likeliest token always stays.
struct Sampling {
  float temperature = 0;  ///< Zero takes the likeliest token.
  int64_t top_k = 0;      ///< Keeps this many tokens. Zero keeps all.
  float top_p = 1;        ///< Keeps the fewest that have this share of the probability left.
  float min_p = 0;        ///< Keeps those at least this fraction as likely as the likeliest.
  uint64_t seed = 0;
};

/// Throws an InputError that names a setting outside its range.
void check_sampling(const Sampling& sampling);

/// Draw number `index` of the seed: a function of its arguments alone. NaN and -infinity are never
/// drawn, and the first +infinity always is. A row of nothing else gives token 0.
Token sample(std::span<const float> logits, const Sampling& sampling, int64_t index);

}  // namespace lockstep
