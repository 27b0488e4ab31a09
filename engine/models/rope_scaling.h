// How a model stretches RoPE over more positions than it was first trained on.
#pragma once

#include <cstdint>

#include "engine/ops/rope_table.h"
#include "engine/tensor/source.h"

namespace lockstep {

struct RopeScaling {
  enum class Kind : uint8_t { kNone, kLinear, kYarn };

  Kind kind = Kind::kNone;
  float factor = 1;
  /// Multiplies queries and keys, under YaRN on top of yarn_magnitude(factor).
  float attention_factor = 1;

  // YaRN leaves alone the pairs that rotate more than `beta_fast` times in the original context,
  // and slows down in full those that rotate less than `beta_slow` times.
  int64_t original_context = 0;
  float beta_fast = 32;
  float beta_slow = 1;
  bool truncate = true;  ///< Whether the ramp between them starts and ends at whole pairs.
  /// If it is not zero, YaRN's magnitude is left to the attention scale, as in DeepSeek. It is then
  /// 1 + log_multiplier ln(factor), for queries and for keys.
  float log_multiplier = 0;

  /// See base/fields.h. A new field is optional, and so enters every hash of a model by itself.
  static constexpr void fields(auto& list) {
    list.required("kind", &RopeScaling::kind);
    list.required("factor", &RopeScaling::factor);
    list.required("attention_factor", &RopeScaling::attention_factor);
    list.required("original_context", &RopeScaling::original_context);
    list.required("beta_fast", &RopeScaling::beta_fast);
    list.required("beta_slow", &RopeScaling::beta_slow);
    list.optional("truncate", &RopeScaling::truncate);
    list.optional("log_multiplier", &RopeScaling::log_multiplier);
  }
};

/// 1 + weight ln(factor) / 10, for a factor above 1.
double yarn_magnitude(double factor, double weight = 1);

/// `table` with the scaling applied.
RopeTable scaled(RopeTable table, const RopeScaling& scaling);

/// Llama 3 slows down by `factor` the pairs that rotate less than `beta_slow` times in the original
/// context, leaves alone those above `beta_fast`, and blends between.
struct Llama3Scaling {
  double factor;
  double original_context;
  double beta_fast;
  double beta_slow;
};

/// The tensor that GGUF stores for it: a divisor for each frequency of `table`.
TensorSource frequency_divisors(const RopeTable& table, const Llama3Scaling& scaling);

/// Divisors that leave the first `rotated` pairs as they are, and stop the others, as Gemma 4's do.
TensorSource stopping_divisors(int64_t pairs, int64_t rotated);

}  // namespace lockstep
