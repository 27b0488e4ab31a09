#include "harness/check/checker.h"

#include <cmath>
#include <functional>
#include <numeric>

#include <gmock/gmock.h>

#include "engine/math/random.h"
#include "engine/tensor/half.h"
#include "harness/check/cache_check.h"
#include "harness/ops/inputs.h"

namespace lockstep {
namespace {

using enum Operand::Kind;
using testing::HasSubstr;
using Floats = std::vector<float>;
using Step = std::function<float(float)>;

constexpr int64_t kRows = 96;
constexpr int64_t kWidth = 4096;

float as_it_is(float value) {
  return value;
}

float to_f16(float value) {
  return widen(narrow<Half>(value));
}

float to_bf16(float value) {
  return widen(narrow<BFloat>(value));
}

Floats normal(int64_t count, const char* name) {
  math::Random random(0, name);
  Floats values(count);
  std::ranges::generate(values, [&] { return static_cast<float>(random.normal()); });
  return values;
}

Tensor tensor_of(const Shape& shape, const Floats& values) {
  return Tensor::from_floats({DType::kF32, shape}, values);
}

/// Of one row, from a kernel that declares nothing.
NodeCheck check_row(const OpInstance& instance, const Floats& y) {
  ThreadPool pool(1);
  OracleSample sample(instance, std::ssize(y), kEveryValue, {}, pool);
  return check_values(sample, tensor_of({1, std::ssize(y)}, y), std::nullopt);
}

std::string_view class_of(const NodeCheck& check) {
  return check.precision ? name_of(*check.precision) : "";
}

Floats to_int8(Floats x, size_t block, const Step& scale) {
  for (size_t first = 0; first < x.size(); first += block) {
    const std::span<float> values = std::span(x).subspan(first, block);
    const float largest =
        std::abs(std::ranges::max(values, {}, [](float v) { return std::abs(v); }));
    for (float& value : values) {
      value = std::round(value * (127 / largest)) * scale(largest / 127);
    }
  }
  return x;
}

/// A matmul by a kernel that tells nothing of itself.
struct Dot {
  DType type;
  Floats given = normal(kWidth, "x");
  Floats seen = given;  ///< As the kernel has them.
  Step operand = as_it_is;
  Step sum = as_it_is;
  int64_t terms = kWidth;
  float scale = 1;

  NodeCheck check() const {
    const Tensor weight = Tensor::from_floats({type, {kRows, kWidth}}, normal(kRows * kWidth, "w"));
    const Floats w = weight.to_floats();
    Floats y(kRows);
    for (int64_t row = 0; row < kRows; ++row) {
      for (int64_t i = 0; i < terms; ++i) {
        y[row] = sum(y[row] + operand(w[row * kWidth + i]) * operand(seen[i]));
      }
      y[row] *= scale;
    }
    return check_row({Matmul{}, {{kWeight, weight}, {kPerToken, tensor_of({1, kWidth}, given)}}},
                     y);
  }

  Dot& in_int8(size_t block, const Step& stored) {
    seen = to_int8(given, block, stored);
    return *this;
  }
};

// On rows this long, the worst case of F32 would let each of the others pass.
TEST(Checker, FindsTheFinestClassThatFits) {
  using enum DType;
  EXPECT_EQ(class_of(Dot{kF32}.check()), "f32");
  EXPECT_EQ(class_of(Dot{kQ8_0}.check()), "f32");
  EXPECT_EQ(class_of((Dot{.type = kF16, .operand = to_f16}).check()), "f16");
  EXPECT_EQ(class_of((Dot{.type = kQ8_0, .operand = to_f16}).check()), "f16");
  EXPECT_EQ(class_of((Dot{.type = kF32, .operand = to_f16}).check()), "tf32");
  EXPECT_EQ(class_of((Dot{.type = kBf16, .operand = to_bf16}).check()), "bf16");
  EXPECT_EQ(class_of((Dot{.type = kQ4_0, .operand = to_f16, .sum = to_f16}).check()),
            "f16 with f16 sums");
  EXPECT_EQ(class_of(Dot{kQ8_0}.in_int8(32, to_f16).check()), "int8/32");
  EXPECT_EQ(class_of(Dot{kQ8_0}.in_int8(32, as_it_is).check()), "int8/32 with an f32 scale");
  EXPECT_EQ(class_of(Dot{kQ4K}.in_int8(256, as_it_is).check()), "int8/256");
  EXPECT_EQ(class_of(Dot{kQ8_0}.in_int8(kWidth, as_it_is).check()), "int8 by token");
}

TEST(Checker, LetsATieGoEitherWay) {
  Dot dot{DType::kQ8_0};
  for (int64_t i = 0; i < kWidth; ++i) {
    dot.given[i] = i % 32 == 0 ? 127 : 2.5F;
  }
  EXPECT_EQ(class_of(dot.in_int8(32, to_f16).check()), "int8/32");
}

TEST(Checker, DoesNotCheckWhatAnUnknownClassCouldExplain) {
  const NodeCheck unknown = Dot{DType::kQ8_0}.in_int8(64, as_it_is).check();
  EXPECT_THAT(unknown.why_not_checked, HasSubstr("matches no known precision"));
  const NodeCheck scaled = Dot{.type = DType::kQ8_0, .scale = 1.03F}.check();
  EXPECT_FALSE(scaled.precision.has_value());
  EXPECT_THAT(scaled.why_not_checked, HasSubstr("matches no known precision"));
}

TEST(Checker, FailsADroppedTailAndAnOverflow) {
  EXPECT_TRUE((Dot{.type = DType::kQ8_0, .terms = kWidth - 256}).check().failed());
  Dot overflow{.type = DType::kF16, .operand = to_f16};
  overflow.given[7] = overflow.seen[7] = 1e5F;
  EXPECT_TRUE(overflow.check().failed());
}

/// Of a query that weighs all keys alike, with each partial sum rounded by `sum`.
NodeCheck check_attention(int64_t cells, const Step& sum, float scale) {
  constexpr int64_t kHead = 64;
  Floats values = normal(cells * kHead, "values");
  std::ranges::transform(values, values.begin(), to_f16);
  Floats y(kHead);
  for (int64_t index = 0; index < cells * kHead; ++index) {
    y[index % kHead] = sum(y[index % kHead] + values[index]);
  }
  for (float& value : y) {
    value *= scale / static_cast<float>(cells);
  }
  const int64_t pages = cells / kPageSize;
  const Tensor cache = tensor_of({pages, 1, kPageSize, kHead}, values);
  std::vector<int32_t> table(pages);
  std::iota(table.begin(), table.end(), 0);
  std::vector<Operand> operands(6);
  operands[Attention::kQueries] = {kPerToken, tensor_of({1, 1, kHead}, Floats(kHead))};
  operands[Attention::kKeys] = operands[Attention::kValues] = {kShared, cache};
  operands[Attention::kPositions] = {kPerToken, indices({static_cast<int32_t>(cells - 1)})};
  operands[Attention::kSequenceIds] = {kPerToken, indices({0})};
  operands[Attention::kPageTable] = {kShared, indices(table, {1, pages})};
  return check_row({Attention{}, operands}, y);
}

TEST(Checker, GivesNoClassToAWrongAttentionHoweverLong) {
  EXPECT_EQ(class_of(check_attention(2048, as_it_is, 1)), "f32");
  EXPECT_EQ(class_of(check_attention(2048, to_f16, 1)), "f16 with f16 sums");
  EXPECT_EQ(class_of(check_attention(2048, as_it_is, 0.8F)), "");
  EXPECT_TRUE(check_attention(64, as_it_is, 0.5F).failed());
}

CheckedToken cache_of(const Floats& keys, const Floats& values = {}) {
  CapturedNode node{.location = {"node", "scores", 0}};
  node.cells[0] = tensor_of({1, std::ssize(keys) / 2, 2}, keys);
  if (!values.empty()) {
    node.cells[1] = tensor_of({1, std::ssize(values) / 2, 2}, values);
  }
  return {.nodes = {{node}}};
}

TEST(CacheCheck, TakesCellsInAnyOrderButNoOthers) {
  const CheckedToken plain = cache_of({1, 0, 0, 1, 1, 1});
  const auto words = [&](const Floats& keys) {
    return compare_cells(plain, cache_of(keys), 1).value_or(Violation{}).message;
  };
  EXPECT_EQ(words({1, 1.01F, 1, 0, 0, 1}), "");
  EXPECT_THAT(words({1, 0, 0, 1.2F, 1, 1}), HasSubstr("number 1 is missing"));
  EXPECT_THAT(words({1, 0, 0, 1, 1, NAN}), HasSubstr("number 2 is missing"));
  EXPECT_THAT(words({1, 0, 0, 1}), HasSubstr("sees 2 cells of the cache, and 3"));
}

TEST(CacheCheck, PairsEachValueWithItsKey) {
  const CheckedToken plain = cache_of({1, 0, 0, 1}, {2, 0, 0, 2});
  EXPECT_FALSE(compare_cells(plain, cache_of({0, 1, 1, 0}, {0, 2, 2, 0}), 1).has_value());
  EXPECT_TRUE(compare_cells(plain, cache_of({1, 0, 0, 1}, {0, 2, 2, 0}), 1).has_value());
}

}  // namespace
}  // namespace lockstep
