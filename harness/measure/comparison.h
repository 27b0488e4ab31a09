// A result against something named: another setup, or the truth.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/measure/difference.h"

namespace lockstep {

/// The paired change in negative log-likelihood, in nats a token.
struct LossChange {
  double mean = 0;
  double standard_error = 0;
  std::string verdict;  ///< "identical", "noise" or "bias".
};

struct ByPosition {
  std::vector<int64_t> positions;
  std::vector<double> relative;
};

/// What a difference in a model's logits amounts to, and where it comes from.
struct ModelEffect {
  int64_t rows = 0;
  double kl_mean = 0;
  double kl_max = 0;
  int64_t flips = 0;
  double flip_margin = 0;
  std::vector<Difference> by_layer;
  ByPosition by_position;
  std::optional<LossChange> loss_change;
};

struct Comparison {
  std::string against;
  Difference difference;
  std::optional<ModelEffect> effect;
  std::optional<std::vector<Difference>> layers;  ///< Of gradients, which have no effect on logits.
};

}  // namespace lockstep
