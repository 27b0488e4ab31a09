// Each function against the C library at a higher precision. LOCKSTEP_EVERY_FLOAT=1 takes every
// float through each, and 100 times the random doubles through those in float64: that is how the
// headers' figures are measured.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <future>
#include <limits>
#include <numbers>
#include <thread>
#include <utility>
#include <vector>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "engine/math/activations.h"
#include "engine/math/level_divider.h"
#include "engine/math/log64.h"
#include "engine/math/norm.h"
#include "engine/math/quantise.h"
#include "engine/math/random.h"
#include "engine/math/sincos64.h"

namespace lockstep::math {
namespace {

bool thorough() {
  return std::getenv("LOCKSTEP_EVERY_FLOAT") != nullptr;
}

int64_t samples() {
  return thorough() ? 50'000'000 : 500'000;
}

class WorstError {
 public:
  void see(long double error, double input) {
    if (std::isnan(error) || error > error_) {
      error_ = std::isnan(error) ? HUGE_VAL : static_cast<double>(error);
      input_ = input;
    }
  }

  void see(const WorstError& other) { see(other.error_, other.input_); }

  double report(std::string_view name) const {
    fmt::print("{}: {:.3g} at {:a}\n", name, error_, input_);
    return error_;
  }

 private:
  double error_ = 0;
  double input_ = 0;
};

/// An error for a result that must be just so.
double wrong_unless(bool right) {
  return right ? 0 : HUGE_VAL;
}

template <typename Float, typename Wide>
Wide ulps(Float result, Wide truth) {
  using Limits = std::numeric_limits<Float>;
  if (!std::isfinite(result)) {
    return wrong_unless(std::isnan(result) ? std::isnan(truth)
                                           : result == static_cast<Float>(truth));
  }
  const int exponent = std::max(std::ilogb(truth), Limits::min_exponent - 1);
  return std::isfinite(truth) ? std::ldexp(std::abs(result - truth), Limits::digits - 1 - exponent)
                              : HUGE_VAL;
}

/// The largest `error_at(x)` over all bit patterns, or over a spread of them unless thorough().
template <typename ErrorAt>
double worst_over_floats(std::string_view name, ErrorAt error_at) {
  const uint64_t step = thorough() ? 1 : 1021;
  const uint64_t threads = std::max(1U, std::thread::hardware_concurrency());
  const auto walk = [&](uint64_t thread) {
    std::pair<WorstError, uint64_t> seen;
    for (uint64_t bits = thread * step; bits < (uint64_t{1} << 32U); bits += threads * step) {
      const float x = bit_cast<float>(static_cast<uint32_t>(bits));
      seen.first.see(error_at(x), x);
      ++seen.second;
    }
    return seen;
  };
  std::vector<std::future<std::pair<WorstError, uint64_t>>> walks(threads);
  for (uint64_t thread = 0; thread < threads; ++thread) {
    walks[thread] = std::async(std::launch::async, walk, thread);
  }
  WorstError worst;
  uint64_t floats = 0;
  for (auto& future : walks) {
    const auto [part, count] = future.get();
    worst.see(part);
    floats += count;
  }
  return worst.report(fmt::format("{}, over {} floats", name, floats));
}

/// The error of `result` = x / (1 + e^power) as a share of its bound, where the computed power has
/// been rounded `roundings` times.
double share_of_sigmoid_bound(float result, double x, double power, int roundings) {
  const double truth = x / (1 + std::exp(power));
  if (!std::isfinite(truth)) {
    return ulps(result, truth);
  }
  // exp costs two roundings, and the sum and the quotient one each. An error in the power is a
  // relative error of e^power, which matters only while that is neither 0 nor infinite.
  const double relative = 0x1p-24 * (4 + roundings * std::min(std::abs(power), 104.0));
  // Where e^power overflows, the result is 0 and the truth below |x| / 2^128.
  const double floor = power > 88 ? 0x1p-121 : 0x1p-149;
  return std::abs(result - truth) / (relative * std::abs(truth) + floor);
}

long double sincos_error(double x) {
  const SinCos result = sincos64(x);
  const auto wide = static_cast<long double>(x);
  const long double sin_error = std::abs(result.sin - std::sin(wide));
  const long double cos_error = std::abs(result.cos - std::cos(wide));
  return std::isnan(cos_error) ? cos_error : std::max(sin_error, cos_error);
}

TEST(OverFloats, Exp) {
  const auto error = [](float x) { return ulps(exp(x), std::exp(static_cast<double>(x))); };
  EXPECT_LE(worst_over_floats("exp, ulps", error), 1.0);
}

TEST(OverFloats, SoftmaxWeight) {
  const auto error = [](float x) {
    const float weight = softmax_weight(x);
    if (std::isnan(x)) {
      return wrong_unless(std::isnan(weight));
    }
    return wrong_unless(weight == (x < kWeightCutoff ? 0 : exp(x)));
  };
  EXPECT_EQ(worst_over_floats("softmax_weight, against exp", error), 0);
}

TEST(OverFloats, Silu) {
  const auto error = [](float x) { return share_of_sigmoid_bound(silu(x), x, -x, 0); };
  EXPECT_LE(worst_over_floats("silu, share of its bound", error), 1.0);
}

TEST(OverFloats, Gelu) {
  const auto error = [](float x) {
    const double wide = x;
    const double u = std::sqrt(2 / std::numbers::pi) * (wide + 0.044715 * wide * wide * wide);
    // The square, a constant, the fused step and the last product.
    return share_of_sigmoid_bound(gelu(x), x, -2 * u, 4);
  };
  EXPECT_LE(worst_over_floats("gelu, share of its bound", error), 1.0);
}

/// The oracle allows each function so many roundings, relative to the truth.
double share_of_roundings(float value, double truth, double roundings, double underflows = 1) {
  if (!std::isfinite(truth)) {
    return wrong_unless(std::isnan(truth) ? std::isnan(value) : value == truth);
  }
  return std::abs(value - truth) / (roundings * 0x1p-24 * std::abs(truth) + underflows * 0x1p-149);
}

TEST(OverFloats, GeluErf) {
  const auto error = [](float x) {
    const double truth = x * std::erfc(-x / std::numbers::sqrt2) / 2;
    return share_of_roundings(gelu_erf(x), truth, x < 0 && truth != 0 ? 26 + double{x} * x / 2 : 26,
                              16);
  };
  EXPECT_LE(worst_over_floats("gelu_erf, share of its bound", error), 1.0);
}

TEST(OverFloats, Softcap) {
  const auto error = [](float x) {
    return share_of_roundings(softcap(x, 30), 30 * std::tanh(x / 30.0), 13);
  };
  EXPECT_LE(worst_over_floats("softcap, share of its bound", error), 1.0);
}

TEST(OverFloats, RoundToEven) {
  const auto error = [](float x) {
    const bool in_domain = std::abs(x) < 0x1p22F;
    return wrong_unless(!in_domain || round_to_even(x) == std::rint(x));
  };
  EXPECT_EQ(worst_over_floats("round_to_even, against rint", error), 0);
}

TEST(OverFloats, TheLargestOfABlockTakesTheLastLevel) {
  const auto error = [](float x) {
    const float scale = activation_scale(magnitude_bits(x));
    if (!std::isfinite(x) || scale == 0) {
      return wrong_unless(std::isfinite(x) ? std::abs(x) < 0x1p-143F : std::isnan(scale));
    }
    const float level = activation_level(x, scale) * std::copysign(1.0F, x);
    const bool coarse = !std::isnormal(scale);
    return wrong_unless(level == 127 || (coarse && level >= 64 && level < 127));
  };
  EXPECT_EQ(worst_over_floats("activation_scale and activation_level", error), 0);
}

TEST(OverFloats, ALevelDividerRoundsAsDivisionDoesAroundATie) {
  const auto error = [](float largest) {
    const float scale = activation_scale(magnitude_bits(largest));
    if (!(scale > 0)) {
      return wrong_unless(true);
    }
    const auto agrees = [&](float x) {
      return static_cast<int8_t>(LevelDivider(scale).level_bits(x)) ==
             static_cast<int>(activation_level(x, scale));
    };
    const auto level = static_cast<float>(mix(bit_cast<uint32_t>(largest)) % 127);
    const float tie = std::copysign((level + 0.5F) * scale, largest);
    return wrong_unless(agrees(largest) && agrees(tie) && agrees(std::nextafter(tie, 0.0F)) &&
                        agrees(std::nextafter(tie, largest)));
  };
  EXPECT_EQ(worst_over_floats("LevelDivider, against division", error), 0);
}

TEST(OverFloats, NormFactor) {
  const auto error = [](float x) {
    return ulps(norm_factor(x, 1, 0), 1 / std::sqrt(static_cast<double>(x) + 0));
  };
  EXPECT_LE(worst_over_floats("norm_factor, ulps", error), 1.5);
}

TEST(OverFloats, Exp64) {
  const auto error = [](float x) {
    // Most floats lie beyond the range of doubles, where long double arithmetic is very slow.
    return std::abs(x) < 750 ? ulps(exp64(x), std::exp(static_cast<long double>(x)))
                             : ulps(exp64(x), std::exp(static_cast<double>(x)));
  };
  EXPECT_LE(worst_over_floats("exp64, ulps", error), 1.0);
}

TEST(OverFloats, Log64) {
  const auto error = [](float x) {
    return x > 0 ? ulps(log64(x), std::log(static_cast<long double>(x)))
                 : ulps(log64(x), std::log(static_cast<double>(x)));
  };
  EXPECT_LE(worst_over_floats("log64, ulps", error), 1.0);
}

TEST(OverFloats, SinCos64) {
  const auto error = [](float x) { return std::abs(x) < 0x1p40F ? sincos_error(x) : 0; };
  EXPECT_LE(worst_over_floats("sincos64, absolute below 2^40", error), 0x1p-52);
}

TEST(Exp, HasExactEnds) {
  EXPECT_EQ(exp(0.0F), 1);
  EXPECT_EQ(exp(-0.0F), 1);
  EXPECT_EQ(exp(-kInfinity), 0);
  EXPECT_EQ(exp(kInfinity), kInfinity);
  EXPECT_EQ(exp(-103.0F), 0x1p-149F);
  EXPECT_GT(softmax_weight(-64.0F), 0);
  EXPECT_EQ(softmax_weight(-64.001F), 0);
  EXPECT_TRUE(std::isnan(softmax_weight(NAN)));
}

TEST(Exp64, IsWithinItsStatedError) {
  Random random(1, "exp64");
  WorstError worst;
  for (int64_t i = 0; i < samples(); ++i) {
    const double x = (random.uniform() - 0.5) * (i % 2 == 0 ? 1500 : 4);
    worst.see(ulps(exp64(x), std::exp(static_cast<long double>(x))), x);
  }
  EXPECT_LE(worst.report("exp64, ulps"), 1.0);
  EXPECT_EQ(exp64(-HUGE_VAL), 0);
  EXPECT_TRUE(std::isnan(exp64(NAN)));
}

TEST(Log64, IsWithinItsStatedError) {
  Random random(1, "log64");
  WorstError worst;
  for (int64_t i = 0; i < samples(); ++i) {
    const double x = i % 2 == 0 ? bit_cast<double>(random.bits() >> 1U) : 4 * random.uniform();
    if (!std::isnan(x)) {
      worst.see(ulps(log64(x), std::log(static_cast<long double>(x))), x);
    }
  }
  EXPECT_LE(worst.report("log64, ulps"), 1.0);
  EXPECT_EQ(log64(1), 0);
  EXPECT_EQ(log64(0), -HUGE_VAL);
  EXPECT_EQ(log64(HUGE_VAL), HUGE_VAL);
  EXPECT_TRUE(std::isnan(log64(-1)));
}

TEST(SinCos64, IsWithinItsStatedError) {
  Random random(1, "sincos64");
  WorstError worst;
  for (int64_t i = 0; i < samples(); ++i) {
    const double x = std::ldexp(2 * random.uniform() - 1, static_cast<int>(i % 41));
    worst.see(sincos_error(x), x);
  }
  EXPECT_LE(worst.report("sincos64, absolute"), 0x1p-52);
}

TEST(Random, NormalHasUnitVarianceAndSkipsAhead) {
  Random random(7, "normal");
  Random ahead = random;
  ahead.skip(samples());
  double sum = 0;
  double squares = 0;
  for (int64_t i = 0; i < samples(); ++i) {
    const double value = random.normal();
    sum += value;
    squares += value * value;
  }
  EXPECT_NEAR(sum / static_cast<double>(samples()), 0, 0.005);
  EXPECT_NEAR(squares / static_cast<double>(samples()), 1, 0.005);
  EXPECT_EQ(random.bits(), ahead.bits());
  EXPECT_NE(Random(7, "a").bits(), Random(7, "b").bits());
}

}  // namespace
}  // namespace lockstep::math
