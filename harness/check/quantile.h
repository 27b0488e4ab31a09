// Figures of many tokens that a few outliers do not move.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

/// The value that so large a share of `values` lies below. Zero if there are none.
inline double quantile(std::vector<double> values, double share) {
  if (values.empty()) {
    return 0;
  }
  const auto place =
      values.begin() + static_cast<int64_t>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, place);
  return *place;
}

/// What three quarters of the 16 values around one reach. Near ties between experts move single
/// tokens, and so leave this small.
inline double sustained_level(std::span<const double> values, int64_t index) {
  const int64_t count = std::min<int64_t>(16, std::ssize(values));
  const auto first =
      values.begin() + std::clamp<int64_t>(index - count / 2, 0, std::ssize(values) - count);
  return quantile({first, first + count}, 0.25);
}

}  // namespace lockstep
