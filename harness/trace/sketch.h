// A few numbers that stand for all the logits of a run. Each is a sum of logits with random signs
// (a count sketch), so the distance between two sketches estimates that between the logits to about
// 10%, wherever they differ. Logits count from their row's mean.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

class Sketch {
 public:
  /// `key` names the row, and is the same in any run of the same input.
  void add(std::span<const float> logits, uint64_t key);

  /// With the digits of a float.
  std::vector<double> values() const;

 private:
  std::vector<double> sums_;
  std::vector<float> signs_;  ///< By column.
};

/// Relative to `before`. Infinite if either is not finite.
double sketch_distance(std::span<const double> before, std::span<const double> after);

}  // namespace lockstep
