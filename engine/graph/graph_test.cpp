#include <gmock/gmock.h>

#include "engine/base/testing.h"
#include "engine/graph/builder.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

TensorType f32(const Shape& shape) {
  return {DType::kF32, shape};
}

TensorType i32(const Shape& shape) {
  return {DType::kI32, shape};
}

std::string verdict(const Op& op, const std::vector<TensorType>& inputs) {
  return refusal([&] { infer(op, inputs); });
}

TEST(Ops, InferOverSymbols) {
  const std::vector<TensorType> inputs = {{DType::kQ8_0, {67, 64}}, f32({kTokens, 64})};
  EXPECT_EQ(infer(Matmul{}, inputs), f32({kTokens, 67}));
  EXPECT_EQ(verdict(Add{}, {f32({kTokens, 3, 8}), f32({kTokens, 1, 8})}), "accepted");
  EXPECT_EQ(verdict(Softmax{}, {f32({2, 8})}), "accepted");
  EXPECT_EQ(verdict(Softmax{}, {f32({2, 8}), f32({8})}), "accepted");
}

TEST(Ops, NameTheOpAndTheBadValue) {
  EXPECT_EQ(verdict(Matmul{}, {f32({4, 64}), f32({kTokens, 32})}),
            "matmul: x must be f32[tokens, 64], but is f32[tokens, 32]");
  EXPECT_THAT(verdict(Matmul{}, {{DType::kQ4_0, {4, 48}}, f32({1, 48})}),
              HasSubstr("not whole blocks of 32"));
  EXPECT_THAT(verdict(Matmul{}, {f32({4, 64})}), HasSubstr("cannot take 1 inputs"));
  EXPECT_THAT(verdict(Add{}, {f32({kTokens, 8}), f32({kOutputs, 8})}),
              HasSubstr("does not broadcast"));
  EXPECT_THAT(verdict(RmsNorm{-1}, {f32({1, 8})}),
              HasSubstr("epsilon must be finite and not negative, but is -1"));
  EXPECT_THAT(verdict(Silu{}, {i32({1, 8})}), HasSubstr("x must be f32"));
  EXPECT_THAT(verdict(GetRows{}, {f32({4, 8}), f32({2})}), HasSubstr("indices must be i32[2]"));
  EXPECT_THAT(verdict(Rope{}, {f32({1, 2, 8}), f32({1, 2, 5})}),
              HasSubstr("5 pairs do not fit in heads of 8"));
  EXPECT_THAT(verdict(RopeTable{4, 0}, {i32({1})}), HasSubstr("base must be at least 1"));
  EXPECT_THAT(verdict(CacheWrite{}, {f32({1, 2, 32, 8}), f32({1, 2, 8}), i32({1})}),
              HasSubstr("cache must be"));

  const auto attention = [](int64_t heads, int64_t width) {
    const TensorType cache = f32({1, 2, 64, width});
    return verdict(Attention{},
                   {f32({1, heads, width}), cache, cache, i32({1}), i32({1}), i32({1, 1})});
  };
  EXPECT_EQ(attention(4, 576), "accepted");
  EXPECT_THAT(attention(3, 16), HasSubstr("3 heads cannot share 2 KV heads"));
  EXPECT_THAT(attention(4, 592), HasSubstr("wider than the limit of 576"));
}

TEST(GraphBuilder, MakesViewsOfOneRoot) {
  GraphBuilder builder;
  const ValueId x = builder.input("x", f32({kTokens, 24}));
  const ValueId heads = builder.split_heads(builder.columns(x, 8, 8), 2);
  builder.enter_layer(3);
  const ValueId y = builder.apply("gate", Silu{}, {heads});
  EXPECT_THAT(refusal([&] {
                builder.apply("sum", Add{}, {y, x});
              }),
              HasSubstr("blk.3.sum: add: b is"));
  const Graph graph = std::move(builder).finish({y});

  std::vector<std::byte> memory(1024);
  const TensorView view = graph.view(heads, {.tokens = 5}, memory.data());
  EXPECT_EQ(graph.value(heads).root, x);
  EXPECT_EQ(view.shape, Shape({5, 2, 4}));
  EXPECT_EQ(&view.at<std::byte>(1, 1, 1) - memory.data(), (24 + 8 + 4 + 1) * 4);
}

}  // namespace
}  // namespace lockstep
