#include "harness/results/levels.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "engine/base/strings.h"

namespace lockstep {

Levels levels_of(const Measurements& measured) {
  Levels levels = {{"drift", measured.drift.difference.relative}};
  if (const std::optional<ModelEffect>& effect = measured.drift.effect) {
    levels["kl"] = effect->kl_mean;
    levels["flips"] = static_cast<double>(effect->flips);
    if (effect->loss_change) {
      levels["perplexity"] = std::abs(std::expm1(effect->loss_change->mean));
    }
  }
  if (measured.accuracy) {
    levels["error"] = measured.accuracy->difference.relative;
  }
  if (measured.bound) {
    levels["bound"] = std::max(measured.bound->worst, measured.bound->rms.value_or(0));
  }
  for (auto& [name, level] : levels) {
    level = std::isnan(level) ? HUGE_VAL : level;  // A NaN would lose every comparison.
  }
  return levels;
}

void raise_to(Levels& levels, const Levels& others) {
  for (const auto& [name, level] : others) {
    levels[name] = std::max(levels[name], level);
  }
}

std::string describe_move(const std::string& figure, double before, double after) {
  return fmt::format("{} {} from {} to {}", figure, after > before ? "grew" : "shrank",
                     level_text(figure, before), level_text(figure, after));
}

std::string describe_growth(const Levels& before, const Levels& after, double limit) {
  std::vector<std::string> moves;
  for (const auto& [figure, level] : before) {
    if (after.contains(figure) && has_grown(level, after.at(figure), limit)) {
      moves.push_back(describe_move(figure, level, after.at(figure)));
    }
  }
  return join(moves);
}

std::string small_number(double value) {
  return value == 0 ? "0" : fmt::format("{:.2e}", value);
}

std::string level_text(const std::string& figure, double value) {
  return figure == "flips" ? fmt::format("{:.0f}", value) : small_number(value);
}

}  // namespace lockstep
