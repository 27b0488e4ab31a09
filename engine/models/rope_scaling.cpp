#include "engine/models/rope_scaling.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/math/rotary.h"
#include "engine/tensor/tensor.h"

namespace lockstep {

double yarn_magnitude(double factor, double weight) {
  return factor > 1 ? 1 + 0.1 * weight * math::log64(factor) : 1;
}

RopeTable scaled(RopeTable table, const RopeScaling& scaling) {
  table.stretch = scaling.kind == RopeScaling::Kind::kNone ? 1 : scaling.factor;
  table.magnitude = scaling.attention_factor;
  if (scaling.kind != RopeScaling::Kind::kYarn) {
    return table;
  }
  const auto pairs = static_cast<double>(table.pairs);
  const auto pair_with = [&](double turns) {
    const auto context = static_cast<double>(scaling.original_context);
    return pairs * math::log64(context / (2 * std::numbers::pi * turns)) / math::log64(table.base);
  };
  double start = pair_with(scaling.beta_fast);
  double end = pair_with(scaling.beta_slow);
  if (scaling.truncate) {
    start = std::floor(start);
    end = std::ceil(end);
  }
  table.ramp_start = static_cast<float>(std::max(start, 0.0));
  // The limit is the last value of a head and not the last pair, as every implementation has it.
  table.ramp_end = std::max(static_cast<float>(std::min(end, 2 * pairs - 1)),
                            table.ramp_start + (scaling.truncate ? 1 : 0.001F));
  if (scaling.log_multiplier == 0) {
    table.magnitude = static_cast<float>(scaling.attention_factor * yarn_magnitude(scaling.factor));
  }
  return table;
}

TensorSource frequency_divisors(const RopeTable& table, const Llama3Scaling& scaling) {
  Tensor divisors(TensorType{DType::kF32, {table.pairs}});
  for (int64_t pair = 0; pair < table.pairs; ++pair) {
    const double turns = scaling.original_context *
                         math::rotary_frequency(table.base, pair, table.pairs) /
                         (2 * std::numbers::pi);
    double kept = turns > scaling.beta_slow ? 1 : 0;
    if (turns > scaling.beta_slow && turns < scaling.beta_fast) {
      kept = (turns - scaling.beta_slow) / (scaling.beta_fast - scaling.beta_slow);
    }
    divisors.values<float>()[pair] = static_cast<float>(1 / (kept + (1 - kept) / scaling.factor));
  }
  return source_from_bytes(divisors.type(), divisors.bytes());
}

TensorSource stopping_divisors(int64_t pairs, int64_t rotated) {
  constexpr float kStops = 1e30F;  // As in GGUF files.
  Tensor divisors(TensorType{DType::kF32, {pairs}});
  for (int64_t pair = 0; pair < pairs; ++pair) {
    divisors.values<float>()[pair] = pair < rotated ? 1 : kStops;
  }
  return source_from_bytes(divisors.type(), divisors.bytes());
}

}  // namespace lockstep
