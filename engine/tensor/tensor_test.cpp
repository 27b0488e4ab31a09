#include "engine/tensor/tensor.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include <gmock/gmock.h>

#include "engine/math/random.h"
#include "engine/tensor/half.h"

namespace lockstep {
namespace {

using testing::Each;
using testing::ElementsAre;

/// Every finite value comes back, and the point halfway to the next goes to the even one.
template <typename Narrow>
void expect_rounding_to_even(uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float low = widen(Narrow{bits});
    const float middle = low + (widen(Narrow{static_cast<uint16_t>(bits + 1)}) - low) / 2;
    ASSERT_EQ(narrow<Narrow>(low).bits, bits);
    ASSERT_EQ(narrow<Narrow>(-low).bits, bits | 0x8000);
    ASSERT_EQ(narrow<Narrow>(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(narrow<Narrow>(middle).bits, bits + bits % 2);
    ASSERT_EQ(narrow<Narrow>(std::nextafter(middle, HUGE_VALF)).bits, bits + 1);
  }
  EXPECT_EQ(narrow<Narrow>(HUGE_VALF).bits, infinity);
  EXPECT_EQ(widen(Narrow{infinity}), HUGE_VALF);
  EXPECT_TRUE(std::isnan(widen(narrow<Narrow>(bit_cast<float>(0x7F800001U)))));
}

TEST(Half, RoundsToNearestEven) {
  expect_rounding_to_even<Half>(0x7C00);
  EXPECT_EQ(widen(Half{1}), 0x1p-24F);
  EXPECT_EQ(widen(Half{0x3C00}), 1);
  EXPECT_EQ(widen(narrow<Half>(65519.0F)), 65504);
  EXPECT_EQ(widen(narrow<Half>(65520.0F)), HUGE_VALF);
}

TEST(BFloat, RoundsToNearestEven) {
  expect_rounding_to_even<BFloat>(0x7F80);
}

std::vector<float> through(DType dtype, const std::vector<float>& values) {
  return Tensor::from_floats({dtype, {std::ssize(values)}}, values).to_floats();
}

TEST(Blocks, KeepValuesThatLieOnTheirGrid) {
  std::vector<float> q8(32);
  std::vector<float> q4(32);
  for (int i = 0; i < 32; ++i) {
    q8[i] = static_cast<float>(127 - 8 * i) / 4;
    q4[i] = static_cast<float>(i * 7 % 16 - 8) / 4;
  }
  EXPECT_EQ(through(DType::kQ8_0, q8), q8);
  EXPECT_EQ(through(DType::kQ4_0, q4), q4);
}

TEST(Blocks, NeverDivideByZero) {
  for (const DTypeInfo& type : all_dtypes()) {
    if (!is_quantised(type.dtype) || type.dtype == DType::kMxfp4) {  // It has a test of its own.
      continue;
    }
    for (const float value : {0.0F, 1e-8F, -1e-38F, 1e-44F}) {
      // An F16 scale is zero down there. Q16's has the range of a float.
      const float kept = type.dtype == DType::kQ16 && std::abs(value) > 1e-40F ? value : 0;
      EXPECT_THAT(through(type.dtype, std::vector<float>(type.block_size, value)),
                  Each(testing::FloatNear(kept, std::abs(kept) / 256)))
          << type.name << " " << value;
    }
    std::vector<float> spoilt(type.block_size, 1);
    spoilt[5] = HUGE_VALF;
    EXPECT_THAT(through(type.dtype, spoilt), Each(testing::IsNan())) << type.name;
  }
}

TEST(Blocks, OfMxfp4HaveTheRangeOfAFloatAndNoNan) {
  for (const float scale : {0x1p-127F, 0x1p-126F, 0x1p-125F, 1.0F, 0x1p125F}) {
    std::vector<float> values(kBlockSize);
    std::ranges::transform(std::array{0.5F, -1.0F, 1.5F, -2.0F, 3.0F, -4.0F, 6.0F}, values.begin(),
                           [&](float value) { return value * scale; });
    EXPECT_EQ(through(DType::kMxfp4, values), values) << scale;
  }
  EXPECT_THAT(through(DType::kMxfp4, std::vector<float>(kBlockSize, 1e-44F)), Each(0.0F));
  std::vector<float> spoilt(kBlockSize, 1);
  spoilt[5] = NAN;
  EXPECT_THAT(through(DType::kMxfp4, spoilt), Each(HUGE_VALF));
}

/// The RMS error for normal values, as a share of their own RMS. Each run has a size of its own, so
/// a multiple in the wrong place would show.
double quantisation_error(DType dtype) {
  math::Random random(0, "weights");
  std::vector<float> values(16384);
  std::vector<float> sizes(values.size() / kBlockSize);
  std::ranges::generate(sizes, [&] { return 1 + static_cast<float>(random.below(4)); });
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = sizes[i / kBlockSize] * random.normal();
  }
  const std::vector<float> kept = through(dtype, values);
  double squares = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    squares += std::pow((kept[i] - values[i]) / sizes[i / kBlockSize], 2);
  }
  return std::sqrt(squares / static_cast<double>(values.size()));
}

/// Values that end at 3 span at most 6, and rounding to a step leaves an RMS of step / sqrt(12).
TEST(Blocks, LoseNoMoreThanTheirStep) {
  const std::map<DType, int> bits = {{DType::kQ8_0, 8}, {DType::kQ4_0, 4},  {DType::kQ4_1, 4},
                                     {DType::kQ5_0, 5}, {DType::kQ5_1, 5},  {DType::kQ2K, 2},
                                     {DType::kQ3K, 3},  {DType::kQ4K, 4},   {DType::kQ5K, 5},
                                     {DType::kQ6K, 6},  {DType::kIq4Nl, 4}, {DType::kIq4Xs, 4}};
  for (const auto& [dtype, count] : bits) {
    EXPECT_LT(quantisation_error(dtype), 6 / std::sqrt(12) / ((1 << count) - 1)) << name_of(dtype);
  }
}

/// No code of R bits a value leaves normal values an RMS error below 2^-R.
TEST(Blocks, WithACodebookWasteLessThanOneBitAWeight) {
  for (const DType dtype : {DType::kIq1S, DType::kIq1M, DType::kIq2Xxs, DType::kIq2Xs, DType::kIq2S,
                            DType::kIq3Xxs, DType::kIq3S}) {
    const double bits = 8.0 * static_cast<double>(info(dtype).block_bytes) / 256;
    EXPECT_LT(quantisation_error(dtype), std::exp2(1 - bits)) << name_of(dtype);
  }
}

TEST(View, SlicesTransposesAndBroadcasts) {
  Tensor tensor(TensorType{DType::kF32, {2, 3}});
  std::iota(tensor.values<float>().begin(), tensor.values<float>().end(), 0.0F);
  const TensorView view = tensor.view();
  EXPECT_THAT(Tensor(view.transposed(0, 1)).to_floats(), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(Tensor(view.slice(1, 1, 2)).to_floats(), ElementsAre(1, 2, 4, 5));
  EXPECT_THAT(Tensor(view.slice(1, 2, 1).broadcast({2, 2, 2})).to_floats(),
              ElementsAre(2, 2, 5, 5, 2, 2, 5, 5));
  EXPECT_TRUE(view.slice(1, 1, 2).has_dense_rows());
  EXPECT_FALSE(view.slice(1, 1, 2).is_contiguous());
  EXPECT_FALSE(view.transposed(0, 1).has_dense_rows());
}

TEST(View, HasOffsetsPast32Bits) {
  const TensorView view = TensorView::contiguous({DType::kF32, {70'000, 3, 70'000}}, nullptr);
  EXPECT_EQ(view.row_offset(3 * 69'999 + 2), (int64_t{3} * 69'999 + 2) * 70'000 * 4);
}

}  // namespace
}  // namespace lockstep
