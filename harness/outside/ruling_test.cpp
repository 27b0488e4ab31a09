#include "harness/outside/ruling.h"

#include <cmath>
#include <functional>

#include <gmock/gmock.h>

#include "engine/math/random.h"
#include "engine/tensor/half.h"
#include "harness/outside/cache_check.h"

namespace lockstep {
namespace {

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

oracle::Array array_of(const Shape& shape, const Floats& values) {
  return {{DType::kF32, shape}, {values.begin(), values.end()}};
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

/// A product by a kernel that tells nothing of itself.
struct Product {
  DType type;
  Floats given = normal(kWidth, "x");
  Floats seen = given;  ///< As the kernel has them.
  Step operand = as_it_is;
  Step sum = as_it_is;
  int64_t terms = kWidth;
  float scale = 1;

  Ruling ruling() const {
    const Tensor weight = Tensor::from_floats({type, {kRows, kWidth}}, normal(kRows * kWidth, "w"));
    const Floats w = weight.to_floats();
    Floats y(kRows);
    for (int64_t row = 0; row < kRows; ++row) {
      for (int64_t i = 0; i < terms; ++i) {
        y[row] = sum(y[row] + operand(w[row * kWidth + i]) * operand(seen[i]));
      }
      y[row] *= scale;
    }
    const TensorSources weights = {{"w", source_from_bytes(weight.type(), weight.bytes())}};
    NodeOperands node{.name = "node", .op = "matmul", .weight = "w"};
    node.parts = {{"x", array_of({1, kWidth}, given)}, {"y", array_of({1, kRows}, y)}};
    ThreadPool pool(1);
    return rule_on({node}, {&weights, &pool}).front();
  }

  Product& in_int8(size_t block, const Step& stored) {
    seen = to_int8(given, block, stored);
    return *this;
  }
};

// On rows this long, the worst case of F32 would let each of the others pass.
TEST(Ruling, FindsTheFinestClassThatFits) {
  using enum DType;
  EXPECT_EQ(Product{kF32}.ruling().precision, "f32");
  EXPECT_EQ(Product{kQ8_0}.ruling().precision, "f32");
  EXPECT_EQ((Product{.type = kF16, .operand = to_f16}).ruling().precision, "f16");
  EXPECT_EQ((Product{.type = kQ8_0, .operand = to_f16}).ruling().precision, "f16");
  EXPECT_EQ((Product{.type = kF32, .operand = to_f16}).ruling().precision, "tf32");
  EXPECT_EQ((Product{.type = kBf16, .operand = to_bf16}).ruling().precision, "bf16");
  EXPECT_EQ((Product{.type = kQ4_0, .operand = to_f16, .sum = to_f16}).ruling().precision,
            "f16 with f16 sums");
  EXPECT_EQ(Product{kQ8_0}.in_int8(32, to_f16).ruling().precision, "int8/32");
  EXPECT_EQ(Product{kQ8_0}.in_int8(32, as_it_is).ruling().precision, "int8/32 with an f32 scale");
  EXPECT_EQ(Product{kQ4K}.in_int8(256, as_it_is).ruling().precision, "int8/256");
}

TEST(Ruling, LetsATieGoEitherWay) {
  Product product{DType::kQ8_0};
  for (int64_t i = 0; i < kWidth; ++i) {
    product.given[i] = i % 32 == 0 ? 127 : 2.5F;
  }
  EXPECT_EQ(product.in_int8(32, to_f16).ruling().precision, "int8/32");
}

TEST(Ruling, DoesNotJudgeWhatAnUnknownClassCouldExplain) {
  const Ruling ruling = Product{DType::kQ8_0}.in_int8(64, as_it_is).ruling();
  EXPECT_THAT(ruling.why_not, HasSubstr("no class fits"));
  const Ruling scaled = Product{.type = DType::kQ8_0, .scale = 1.03F}.ruling();
  EXPECT_FALSE(scaled.judgement.has_value());
  EXPECT_THAT(scaled.why_not, HasSubstr("no class fits"));
}

TEST(Ruling, ConvictsADroppedTailAndAnOverflow) {
  EXPECT_TRUE((Product{.type = DType::kQ8_0, .terms = kWidth - 256}).ruling().broken());
  Product overflow{.type = DType::kF16, .operand = to_f16};
  overflow.given[7] = overflow.seen[7] = 1e5F;
  EXPECT_TRUE(overflow.ruling().broken());
}

/// Of a query that weighs all keys alike, with each partial sum rounded by `sum`.
Ruling rule_on_attention(int64_t cells, const Step& sum, float scale) {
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
  NodeOperands node{.name = "node", .op = "attention", .parameter = 1};
  node.parts = {{"x", array_of({1, kHead}, Floats(kHead))},
                {"y", array_of({1, kHead}, y)},
                {"keys", array_of({1, cells, kHead}, values)},
                {"values", array_of({1, cells, kHead}, values)}};
  ThreadPool pool(1);
  return rule_on({node}, {nullptr, &pool}).front();
}

TEST(Ruling, GivesNoClassToAWrongAttentionHoweverLong) {
  EXPECT_EQ(rule_on_attention(2048, as_it_is, 1).precision, "f32");
  EXPECT_EQ(rule_on_attention(2048, to_f16, 1).precision, "f16 with f16 sums");
  EXPECT_EQ(rule_on_attention(2048, as_it_is, 0.8F).precision, "");
  EXPECT_TRUE(rule_on_attention(64, as_it_is, 0.5F).broken());
}

TEST(Ruling, NamesShapesThatDoNotFit) {
  NodeOperands node{.name = "node", .op = "attention"};
  node.parts = {{"x", array_of({3, 2}, Floats(6))},
                {"y", array_of({3, 2}, Floats(6))},
                {"keys", array_of({2, 1, 2}, Floats(4))}};
  ThreadPool pool(1);
  EXPECT_THAT(rule_on({node}, {nullptr, &pool}).front().why_not, HasSubstr("shapes"));
}

Operands cache_of(const Floats& keys) {
  NodeOperands node{.name = "node", .op = "scores", .layer = 0};
  node.parts["keys"] = array_of({1, std::ssize(keys) / 2, 2}, keys);
  return {node};
}

TEST(CacheCheck, TakesCellsInAnyOrderButNoOthers) {
  const Operands plain = cache_of({1, 0, 0, 1, 1, 1});
  const auto words = [&](const Floats& keys) {
    return compare_caches(plain, cache_of(keys)).value_or(CacheComplaint{}).words;
  };
  EXPECT_EQ(words({1, 1.01F, 1, 0, 0, 1}), "");
  EXPECT_THAT(words({1, 0, 0, 1.2F, 1, 1}), HasSubstr("number 1 is missing"));
  EXPECT_THAT(words({1, 0, 0, 1, 1, NAN}), HasSubstr("number 2 is missing"));
  EXPECT_THAT(words({1, 0, 0, 1}), HasSubstr("sees 2 cells of the cache, and 3"));
}

TEST(CacheCheck, PairsEachValueWithItsKey) {
  const auto with_values = [](const Floats& keys, const Floats& values) {
    Operands operands = cache_of(keys);
    operands.front().parts["values"] = array_of({1, 2, 2}, values);
    return operands;
  };
  const Operands plain = with_values({1, 0, 0, 1}, {2, 0, 0, 2});
  EXPECT_FALSE(compare_caches(plain, with_values({0, 1, 1, 0}, {0, 2, 2, 0})).has_value());
  EXPECT_TRUE(compare_caches(plain, with_values({1, 0, 0, 1}, {0, 2, 2, 0})).has_value());
}

}  // namespace
}  // namespace lockstep
