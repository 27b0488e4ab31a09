#include "reference/oracle/downcast.h"

#include <algorithm>
#include <cmath>

#include "reference/oracle/ops.h"

namespace lockstep::oracle {
namespace {

/// Gives the scale. The step is defined in float32: the scale and the quotient are each rounded to
/// it.
double round_to_levels(std::span<double> block, double most) {
  double largest = 0;
  for (const double value : block) {
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : HUGE_VAL;
  }
  const double scale = round_to_f32(largest / most);
  for (double& value : block) {
    const double level =
        scale == 0 ? 0 : std::clamp(std::nearbyint(round_to_f32(value / scale)), -most, most);
    value = std::isfinite(scale) ? level * scale : std::nan("");
  }
  return scale;
}

void round_to_slices(Array& x) {
  constexpr int64_t kChunk = 256;
  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t first = 0; first < x.width(); first += kChunk) {
      const std::span chunk(&x.values[row * x.width() + first],
                            std::min(kChunk, x.width() - first));
      const double scale = round_to_levels(chunk, 127 * 256);
      for (const double value : chunk) {
        const double high = scale > 0 ? std::floor((value / scale + 128) / 256) : 0;
        x.low_slices.push_back(value - 256 * high * scale);
      }
    }
  }
}

}  // namespace

double DowncastFormat::unit() const {
  return std::ldexp(1, -digits);
}

double DowncastFormat::underflow() const {
  return std::ldexp(1, 1 - max_exponent - digits);
}

std::optional<DowncastFormat> format_of(Downcast downcast) {
  switch (downcast) {
    case Downcast::kTf32:
      return DowncastFormat{11, 127};
    case Downcast::kF16:
      return DowncastFormat{11, 15};
    case Downcast::kBf16:
      return DowncastFormat{8, 127};
    default:
      return std::nullopt;
  }
}

/// In float32, K terms in any order are off by at most K u sum|t|, with an RMS below
/// u sqrt(K (sum(t^2) + y^2)).
SumErrors::SumErrors(double terms, Downcast downcast)
    : worst(roundings(terms)), variance(terms), underflow(terms * kUnderflow) {
  if (format_of(downcast)) {
    // A tensor core cuts each term to the last place of its group's largest, and then the group's
    // sum: 2u each time. The cuts of the sums, one for every eight terms, all go one way and so add
    // up.
    worst = roundings(3 * terms + 2);
    variance = std::pow(std::sqrt(terms) + terms / 4, 2);
    underflow *= 3;
  }
}

Array downcast_values(Array x, Downcast downcast) {
  if (const std::optional<DowncastFormat> format = format_of(downcast)) {
    for (double& value : x.values) {
      value = round_to_format(value, format->digits, format->max_exponent);
    }
  }
  constexpr size_t kBlock = 32;
  if (downcast == Downcast::kInt8Activations) {
    for (size_t first = 0; first < x.values.size(); first += kBlock) {
      round_to_levels(std::span(x.values).subspan(first, kBlock), 127);
    }
  } else if (downcast == Downcast::kInt16Activations) {
    round_to_slices(x);
  }
  return x;
}

}  // namespace lockstep::oracle
