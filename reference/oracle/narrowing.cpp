#include "reference/oracle/narrowing.h"

#include <algorithm>
#include <cmath>

namespace lockstep::oracle {
namespace {

double to_float32(double value) {
  return round_to_format(value, 24, 127);
}

/// The step is defined in float32: the scale and the quotient are each rounded to it.
void round_to_int8(std::span<double> block) {
  double largest = 0;
  for (const double value : block) {
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : HUGE_VAL;
  }
  const double scale = to_float32(largest / 127);
  for (double& value : block) {
    const double level =
        scale == 0 ? 0 : std::clamp(std::nearbyint(to_float32(value / scale)), -127.0, 127.0);
    value = std::isfinite(scale) ? level * scale : std::nan("");
  }
}

}  // namespace

Array narrowed_activations(Array x, Narrowing narrowing) {
  constexpr size_t kBlock = 32;
  if (narrowing == Narrowing::kInt8Activations) {
    for (size_t first = 0; first < x.values.size(); first += kBlock) {
      round_to_int8(std::span(x.values).subspan(first, kBlock));
    }
  }
  return x;
}

}  // namespace lockstep::oracle
