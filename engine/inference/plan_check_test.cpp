// The planner's check of its own use of memory, on a model's plan.
#include <gmock/gmock.h>

#include "engine/inference/testing.h"
#include "engine/models/open.h"
#include "engine/runtime/planning/passes.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

TEST(PlanCheck, RejectsOverlapsThatNoOpDeclares) {
  Model model(open_model("synth:tiny"));
  Runtime runtime(standard_backends(), {.devices = "cpu"});
  const Session session(model, runtime, kLimits);
  // Puts the output of one node where that of another is.
  const auto verdict = [&](const std::string& moved, const std::string& onto) -> std::string {
    Plan plan = session.plan();
    std::map<std::string, size_t> slots;
    plan.for_each_node([&](const Step& step, Device&) { slots[step.node->name()] = step.output; });
    plan.slots[slots.at(moved)].offset = plan.slots[slots.at(onto)].offset;
    try {
      check_memory(plan);
    } catch (const std::logic_error& error) {
      return error.what();
    }
    return "sound";
  };
  EXPECT_EQ(verdict("blk.0.rope_q", "blk.0.attn_q"), "sound");
  EXPECT_THAT(verdict("blk.0.attention", "blk.0.rope_q"),
              HasSubstr("writes over its own operands"));
  EXPECT_THAT(verdict("blk.0.attn_residual", "token_embd"), HasSubstr("over its own operands"));
  EXPECT_THAT(verdict("blk.1.attention", "rope_table"), HasSubstr("has been overwritten"));
  EXPECT_THAT(verdict("blk.0.attention", "blk.2.cache_k"), HasSubstr("over the cache"));
}

}  // namespace
}  // namespace lockstep
