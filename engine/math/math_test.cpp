// Each function against the C library at a higher precision. LOCKSTEP_EVERY_FLOAT=1 takes every
// float through exp and 100 times the samples through the rest: that is how the headers' figures
// are measured.
#include <cmath>
#include <cstdlib>
#include <limits>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "engine/math/activations.h"
#include "engine/math/log64.h"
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

  template <typename Float, typename Wide>
  void see_ulps(Float result, Wide truth, double input) {
    using Limits = std::numeric_limits<Float>;
    if (result != static_cast<Float>(truth) || std::isfinite(result)) {
      const int exponent = std::max(std::ilogb(truth), Limits::min_exponent - 1);
      see(std::ldexp(std::abs(result - truth), Limits::digits - 1 - exponent), input);
    }
  }

  double report(std::string_view name) const {
    fmt::print("{}: {:.3g} at {:a}\n", name, error_, input_);
    return error_;
  }

 private:
  double error_ = 0;
  double input_ = 0;
};

TEST(Exp, IsWithinItsStatedError) {
  WorstError worst;
  for (uint64_t bits = 0; bits < (uint64_t{1} << 32U); bits += thorough() ? 1 : 1021) {
    const float x = bit_cast<float>(static_cast<uint32_t>(bits));
    if (std::isnan(x)) {
      ASSERT_TRUE(std::isnan(exp(x)));
    } else {
      worst.see_ulps(exp(x), std::exp(static_cast<double>(x)), x);
    }
  }
  EXPECT_LE(worst.report("exp, ulps"), 1.0);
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
    worst.see_ulps(exp64(x), std::exp(static_cast<long double>(x)), x);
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
      worst.see_ulps(log64(x), std::log(static_cast<long double>(x)), x);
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
    const SinCos result = sincos64(x);
    worst.see(std::abs(result.sin - std::sin(static_cast<long double>(x))), x);
    worst.see(std::abs(result.cos - std::cos(static_cast<long double>(x))), x);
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
