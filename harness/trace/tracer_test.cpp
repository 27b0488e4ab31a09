#include "harness/trace/tracer.h"

#include <cmath>

#include <gmock/gmock.h>

#include "engine/backends/cpu/isa.h"
#include "engine/backends/registry.h"
#include "engine/math/row_digest.h"
#include "engine/models/open.h"

namespace lockstep {
namespace {

std::vector<Pass> two_sequences() {
  Pass pass;
  for (int32_t index = 0; index < 90; ++index) {
    pass.tokens.push_back({index * 5, index % 4 == 0 ? 1 : 0, index % 3 == 2});
  }
  return {pass};
}

/// The device's digests against the definition, on the values that it kept.
TEST(Tracer, DigestsEachTokensValuesAtAnyBatchSize) {
  for (const char* name : {"synth:tiny", "synth:tiny-gpt2"}) {
    Model model(open_model(name));
    Runtime runtime(standard_backends(), {.threads = 2});
    const Trace whole = record_trace(model, runtime, two_sequences(), 90,
                                     {.keep = [](const Node&) { return true; }})
                            .trace;
    const Trace cut = record_trace(model, runtime, two_sequences(), 7, {}).trace;
    Runtime split(standard_backends(), {.devices = "cpu/cpu", .gpu_layers = 2, .fusion = false});
    const Trace unfused = record_trace(model, split, two_sequences(), 3, {}).trace;
    ASSERT_EQ(whole.outputs.size(), 30);
    EXPECT_EQ(whole.tokens[4], (TraceRow{1, 1, 20}));
    for (size_t index = 0; index < whole.nodes.size(); ++index) {
      const TracedNode& node = whole.nodes[index];
      const std::vector<float> values = node.values.value_or(Tensor()).to_floats();
      const size_t width = node.row_shape.elements();
      ASSERT_EQ(node.digests.size(), whole.rows_of(node).size());
      for (size_t row = 0; row < node.digests.size(); ++row) {
        ASSERT_EQ(node.digests[row],
                  math::row_digest(std::span(values).subspan(row * width, width)))
            << node.name;
      }
      // What is kept is never elided, and what is elided says by which kernel.
      const TracedNode& fused = cut.nodes[index];
      if (fused.digests.empty()) {
        EXPECT_THAT(fused.kernel_at(0), testing::HasSubstr("+")) << node.name;
        EXPECT_NE(model.graph().nodes()[index].role, kLayerOutputRole);
      } else {
        EXPECT_EQ(fused.digests, node.digests) << node.name;
      }
      EXPECT_EQ(unfused.nodes[index].digests, node.digests) << node.name;
    }
  }
}

TEST(Tracer, HasOneDigestOnEveryInstructionSet) {
  math::Random random(0, "any bits");
  std::vector<float> row(75);
  for (float& value : row) {
    // A quarter are NaNs, of any sign and payload.
    value = bit_cast<float>(static_cast<uint32_t>(random.bits()) |
                            (random.below(4) == 0 ? 0x7F800000U : 0));
  }
  row[3] = -HUGE_VALF;
  for (size_t count = 0; count <= row.size(); ++count) {
    const uint64_t expected = math::row_digest(std::span(row).first(count));
    for (const cpu::Routines* routines : cpu::routines_up_to("")) {
      EXPECT_EQ(routines->digest(row.data(), static_cast<int64_t>(count)), expected)
          << routines->isa;
    }
  }
}

TEST(Tracer, GivesTheLogitsAloneWhenNothingObserves) {
  Model model(open_model("synth:tiny"));
  Runtime runtime(standard_backends(), {.threads = 2});
  const Trace traced = record_trace(model, runtime, two_sequences(), 16, {}).trace;
  const Trace plain = record_trace(model, runtime, two_sequences(), 16, {.observe = false}).trace;
  EXPECT_EQ(plain.nodes.back().digests, traced.nodes.back().digests);
  EXPECT_THAT(plain.nodes.front().digests, testing::IsEmpty());
}

TEST(Tracer, StopsWhenAskedTo) {
  Model model(open_model("synth:tiny"));
  Runtime runtime(standard_backends(), {.threads = 2});
  const TracedRun run = record_trace(model, runtime, two_sequences(), 16,
                                     {.proceed = [](const Trace&) { return false; }});
  EXPECT_EQ(run.trace.nodes.front().digests.size(), 16);
}

}  // namespace
}  // namespace lockstep
