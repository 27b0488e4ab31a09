#include "harness/trace/sketch.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "engine/math/random.h"

namespace lockstep {
namespace {

/// Stored sketches depend on this and on the hashes below, so neither may change.
constexpr size_t kSums = 64;

float sign_of(uint64_t key) {
  return (math::mix(key) & 1U) == 0 ? 1 : -1;
}

}  // namespace

void Sketch::add(std::span<const float> logits, uint64_t key) {
  while (signs_.size() < logits.size()) {
    signs_.push_back(sign_of(signs_.size() + 1));
  }
  const double mean = std::reduce(logits.begin(), logits.end(), 0.0, std::plus<double>()) /
                      static_cast<double>(logits.size());
  std::array<double, kSums> parts{};
  for (size_t first = 0; first < logits.size(); first += kSums) {
    for (size_t i = 0; i < std::min(kSums, logits.size() - first); ++i) {
      parts[i] += signs_[first + i] * (logits[first + i] - mean);
    }
  }
  sums_.resize(kSums);
  const uint64_t row = math::mix(key + 1);
  for (size_t i = 0; i < kSums; ++i) {
    sums_[(row + i) % kSums] += sign_of(row + i) * parts[i];
  }
}

std::vector<double> Sketch::values() const {
  std::vector<double> rounded(sums_.size());
  std::ranges::transform(sums_, rounded.begin(), [](double sum) {
    return std::strtod(fmt::format("{:.7e}", sum).c_str(), nullptr);
  });
  return rounded;
}

double sketch_distance(std::span<const double> before, std::span<const double> after) {
  double distance = before.size() == after.size() ? 0 : HUGE_VAL;
  double size = 0;
  for (size_t i = 0; i < std::min(before.size(), after.size()); ++i) {
    distance = std::hypot(distance, after[i] - before[i]);
    size = std::hypot(size, before[i]);
  }
  if (!std::isfinite(distance)) {
    return HUGE_VAL;
  }
  return distance == 0 ? 0 : distance / size;
}

}  // namespace lockstep
