#include "harness/trace/difference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "engine/base/error.h"
#include "engine/math/row_digest.h"

namespace lockstep {
namespace {

/// A float's place among all floats, in order. -0 comes just before +0.
int64_t rank_of(float value) {
  const int64_t bits = math::canonical_bits(value);
  return bits < 0x80000000 ? bits : 0x7FFFFFFF - bits;
}

double ratio_of_norms(double error_squares, double reference_squares) {
  return error_squares == 0 ? 0 : std::sqrt(error_squares / reference_squares);
}

}  // namespace

double DifferenceMeter::measure(int64_t index, float value, double reference) {
  const int64_t ulps = std::abs(rank_of(value) - rank_of(static_cast<float>(reference)));
  if (ulps > 0 && difference_.differing++ == 0) {
    difference_.first = {index, value, reference};
  }
  difference_.max_ulps = std::max(difference_.max_ulps, ulps);
  if (!std::isfinite(value) || !std::isfinite(reference)) {
    if (ulps == 0 || std::isfinite(value) == std::isfinite(reference)) {
      return 0;
    }
    difference_.max_absolute = difference_.max_relative = HUGE_VAL;
    return HUGE_VAL;
  }
  const double absolute = std::abs(value - reference);
  const double magnitude = std::max<double>(std::abs(value), std::abs(reference));
  difference_.max_absolute = std::max(difference_.max_absolute, absolute);
  if (absolute > difference_.max_relative * magnitude) {
    difference_.max_relative = absolute / magnitude;
  }
  return absolute;
}

template <typename Reference>
double DifferenceMeter::add(std::span<const float> values, std::span<const Reference> reference,
                            std::optional<int64_t> first_index) {
  LOCKSTEP_ASSERT(values.size() == reference.size());
  double error_squares = 0;
  double reference_squares = 0;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const double expected = reference[i];
    if (bit_cast<uint64_t>(double{values[i]}) != bit_cast<uint64_t>(expected)) {
      const double absolute =
          measure(first_index.value_or(difference_.values) + i, values[i], expected);
      error_squares += absolute * absolute;
    }
    reference_squares += std::isfinite(expected) ? expected * expected : 0;
  }
  difference_.values += std::ssize(values);
  error_squares_ += error_squares;
  reference_squares_ += reference_squares;
  return ratio_of_norms(error_squares, reference_squares);
}

template double DifferenceMeter::add(std::span<const float>, std::span<const float>,
                                     std::optional<int64_t>);
template double DifferenceMeter::add(std::span<const float>, std::span<const double>,
                                     std::optional<int64_t>);

void DifferenceMeter::merge(const DifferenceMeter& other, std::optional<int64_t> offset) {
  const Difference& more = other.difference_;
  if (!difference_.first && more.first) {
    difference_.first = more.first;
    difference_.first->index += offset.value_or(difference_.values);
  }
  difference_.values += more.values;
  difference_.differing += more.differing;
  difference_.max_ulps = std::max(difference_.max_ulps, more.max_ulps);
  difference_.max_absolute = std::max(difference_.max_absolute, more.max_absolute);
  difference_.max_relative = std::max(difference_.max_relative, more.max_relative);
  error_squares_ += other.error_squares_;
  reference_squares_ += other.reference_squares_;
}

Difference DifferenceMeter::result() const {
  Difference result = difference_;
  result.share = static_cast<double>(result.differing) /
                 static_cast<double>(std::max<int64_t>(result.values, 1));
  result.relative = ratio_of_norms(error_squares_, reference_squares_);
  return result;
}

double centred_difference(std::span<const float> values, std::span<const float> reference) {
  const auto mean_of = [](std::span<const float> row) {
    return std::reduce(row.begin(), row.end(), 0.0, std::plus<double>()) /
           static_cast<double>(row.size());
  };
  const double mean = mean_of(reference);
  const double offset = mean_of(values) - mean;
  double errors = 0;
  double sizes = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const double error = double{values[i]} - reference[i] - offset;
    errors += error * error;
    sizes += (reference[i] - mean) * (reference[i] - mean);
  }
  const double relative = errors == 0 ? 0 : std::sqrt(errors / sizes);
  return std::isnan(relative) ? HUGE_VAL : relative;
}

double cosine(std::span<const float> a, std::span<const float> b) {
  const auto dot = [](std::span<const float> x, std::span<const float> y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0, std::plus<>(),
                              std::multiplies<double>());
  };
  const double value = dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
  return std::isnan(value) ? (std::ranges::equal(a, b) ? 1 : 0) : value;
}

double visible(bool differs, double relative) {
  return differs && relative == 0 ? std::numeric_limits<double>::min() : relative;
}

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

}  // namespace lockstep
