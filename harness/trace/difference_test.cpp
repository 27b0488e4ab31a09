#include "harness/trace/difference.h"

#include <cmath>

#include <gmock/gmock.h>

#include "engine/base/thread_pool.h"
#include "harness/trace/trace.h"

namespace lockstep {
namespace {

using Floats = std::vector<float>;

Difference between(const Floats& values, const Floats& reference) {
  return compare<float>(values, reference);
}

TEST(Difference, IsZeroOnlyForTheSameBits) {
  const Difference none = between({1, NAN, -HUGE_VALF, 0}, {1, -NAN, -HUGE_VALF, 0});
  EXPECT_EQ(none.values, 4);
  EXPECT_EQ(none.differing, 0);
  EXPECT_EQ(none.relative, 0);
  EXPECT_FALSE(none.first);
  EXPECT_EQ(between({-0.0F}, {0.0F}).differing, 1);
}

TEST(Difference, CountsUlps) {
  EXPECT_EQ(between({std::nextafter(1.0F, 2.0F)}, {1}).max_ulps, 1);
  EXPECT_EQ(between({std::nextafter(-1.0F, 0.0F)}, {-1}).max_ulps, 1);
  EXPECT_EQ(between({2}, {1}).max_ulps, 1 << 23);
  EXPECT_EQ(between({-0x1p-149F}, {0x1p-149F}).max_ulps, 3);
}

TEST(Difference, MeasuresMagnitudesAcrossPieces) {
  DifferenceMeter meter;
  EXPECT_EQ(meter.add<float>(Floats{0, 3}, Floats{0, 3}), 0);
  EXPECT_EQ(meter.add<float>(Floats{0, 5}, Floats{0, 4}), 0.25);
  const Difference difference = meter.result();
  EXPECT_EQ(difference.share, 0.25);
  EXPECT_EQ(difference.max_absolute, 1);
  EXPECT_EQ(difference.max_relative, 0.2);
  EXPECT_EQ(difference.relative, 0.2);
  EXPECT_EQ(difference.first.value_or(Mismatch{}).index, 3);
}

TEST(Difference, NeverLetsANanLookSmall) {
  for (const Difference& difference :
       {between({NAN, 1}, {1, 2}), between({1, 1}, {NAN, 2}), between({HUGE_VALF, 1}, {1, 2})}) {
    EXPECT_EQ(difference.differing, 2);
    EXPECT_EQ(difference.max_absolute, HUGE_VAL);
    EXPECT_EQ(difference.relative, HUGE_VAL);
  }
}

TEST(Difference, SeesErrorBelowAnUlpOfTheTruth) {
  const Difference difference = compare<double>(Floats{1}, std::vector{1 + 0x1p-30});
  EXPECT_EQ(difference.differing, 0);
  EXPECT_EQ(difference.max_absolute, 0x1p-30);
}

TEST(RowDigests, SeeOrderSignAndOneUlpButNotWhichNan) {
  ThreadPool pool(1);
  const auto digest = [&](const Floats& values) { return row_digests(values, 2, pool); };
  const std::vector<uint64_t> plain = digest({1, 2, 0, NAN});
  EXPECT_EQ(digest({1, 2, 0, -NAN}), plain);
  for (const Floats& other : {Floats{2, 1, 0, NAN}, Floats{0, NAN, 1, 2}, Floats{1, 2, -0.0F, NAN},
                              Floats{1, 2.0000002F, 0, NAN}}) {
    EXPECT_NE(digest(other), plain);
  }
}

}  // namespace
}  // namespace lockstep
