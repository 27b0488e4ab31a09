#include <gmock/gmock.h>

#include "engine/base/testing.h"
#include "engine/graph/builder.h"
#include "engine/runtime/backend.h"
#include "engine/runtime/placement.h"
#include "engine/runtime/planning/arena.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

TEST(Placement, TakesTheLastRuleThatMatches) {
  const Placement placement("matmul:a/attn_q@1-2:b/@5:c");
  const std::string fallback = "none";
  const auto backend = [&](const Op& op, const char* role, int layer) {
    return placement.backend_for({.op = op, .role = role, .layer = layer}, fallback);
  };
  EXPECT_EQ(backend(Matmul{}, "attn_q", 0), "a");
  EXPECT_EQ(backend(Matmul{}, "logits", kNoLayer), "a");
  EXPECT_EQ(backend(Matmul{}, "attn_q", 2), "b");
  EXPECT_EQ(backend(Matmul{}, "attn_k", 2), "a");
  EXPECT_EQ(backend(Silu{}, "ffn_activation", 5), "c");
  EXPECT_EQ(backend(Silu{}, "ffn_activation", 4), "none");
}

TEST(Placement, RefusesSlips) {
  for (const char* rules :
       {"matmul", ":cpu", "matmul:", "a@:cpu", "a@3-1:cpu", "a@1-2-3:cpu", "a:cpu/"}) {
    EXPECT_THAT(refusal([&] { return Placement(rules); }), HasSubstr("is not of the form"))
        << rules;
  }
  GraphBuilder builder;
  builder.enter_layer(0);
  const ValueId y =
      builder.apply("gate", Silu{}, {builder.input("x", {DType::kF32, {kTokens, 4}})});
  const Graph graph = std::move(builder).finish({y});
  EXPECT_THAT(refusal([&] { Placement("gat:cpu").check_against(graph); }),
              HasSubstr("did you mean \"gate\""));
  EXPECT_THAT(refusal([&] { Placement("silu@1:cpu").check_against(graph); }),
              HasSubstr("layers are 0 to 0"));
}

TEST(ArenaLayout, FillsTheFirstGapThatFits) {
  ArenaLayout arena;
  const int64_t first = arena.reserve(300);
  EXPECT_EQ(arena.reserve(1), 512);
  arena.release(first);
  EXPECT_EQ(arena.reserve(513), 768);
  EXPECT_EQ(arena.reserve(512), 0);
  EXPECT_EQ(arena.peak(), 1536);
}

TEST(Dispatch, GoesByTokensAndCanBeForced) {
  Backend backend{.name = "toy"};
  backend.kernels = {
      {.name = "refuses", .op = "silu", .accepts = [](const KernelCall&) { return false; }},
      {.name = "few", .op = "silu", .max_tokens = 8},
      {.name = "many", .op = "silu"},
      {.name = "spare", .op = "silu"}};
  const Op silu = Silu{};
  const Op gelu = Gelu{};
  const KernelCall call{.op = &silu, .tokens = 100};
  EXPECT_EQ(Dispatch(backend, call).select(8).name, "few");
  EXPECT_EQ(Dispatch(backend, call).select(9).name, "many");
  EXPECT_EQ(Dispatch(backend, call).kernels().size(), 2);
  backend.force("few");
  EXPECT_EQ(Dispatch(backend, call).select(100).name, "few");
  EXPECT_THAT(refusal([&] { return Dispatch(backend, {.op = &gelu, .tokens = 1}); }),
              HasSubstr("toy has no gelu kernel"));
}

}  // namespace
}  // namespace lockstep
