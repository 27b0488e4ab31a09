#include <cmath>

#include <gmock/gmock.h>

#include "engine/backends/cpu/isa.h"
#include "engine/backends/registry.h"
#include "engine/math/row_digest.h"
#include "harness/engines/engines.h"
#include "harness/engines/workload.h"

namespace lockstep {
namespace {

/// Two sequences that take turns, of which a third of the tokens want logits.
Trace trace_of(const char* name, const char* setup, const RunRequest& request) {
  std::vector<BatchToken> tokens(90);
  for (int32_t index = 0; index < 90; ++index) {
    tokens[index] = {index * 5, index % 4 == 0 ? 1 : 0, index % 3 == 2};
  }
  const BackendRegistry registry = standard_backends();
  Engines engines({&registry});
  SharedModel model({name}, false);
  const Workload workload{.model = &model, .script = std::make_shared<Script>(Script::of(tokens))};
  return record(workload, engines.side(Setup::parse(setup), 90), request).trace;
}

constexpr auto kAll = Watch::Nodes::kAll;

/// The device's digests against the definition, on the values that it kept.
TEST(Tracer, DigestsEachTokensValuesAtAnyBatchSize) {
  for (const char* name : {"synth:tiny", "synth:tiny-gpt2"}) {
    const Trace whole = trace_of(name, "batch=90,threads=2",
                                 {{.nodes = kAll, .keep = [](const TracedNode&) { return true; }}});
    const Trace cut = trace_of(name, "batch=7,threads=2", {{kAll}});
    const Trace unfused =
        trace_of(name, "batch=3,devices=cpu/cpu,gpu-layers=2,fusion=off", {{kAll}});
    ASSERT_EQ(whole.outputs.size(), 30);
    EXPECT_EQ(whole.tokens[4], (TraceRow{1, 1, 20}));
    for (size_t index = 0; index < whole.nodes.size(); ++index) {
      const TracedNode& node = whole.nodes[index];
      ASSERT_EQ(node.digests.size(), whole.rows_of(node).size());
      for (int64_t row = 0; row < std::ssize(node.digests); ++row) {
        ASSERT_EQ(node.digests[row], math::row_digest(node.row(row))) << node.name;
      }
      // What is kept is never elided, and what is elided says by which kernel.
      const TracedNode& fused = cut.nodes[index];
      if (fused.digests.empty()) {
        EXPECT_THAT(fused.kernels.at(0), testing::HasSubstr("+")) << node.name;
        EXPECT_FALSE(node.is_layer_output());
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

TEST(Tracer, GivesTheLogitsAloneWhenNothingIsWatched) {
  const Trace traced = trace_of("synth:tiny", "batch=16", {{kAll}});
  const Trace plain = trace_of("synth:tiny", "batch=16", {});
  ASSERT_EQ(plain.nodes.size(), 1);
  EXPECT_EQ(plain.nodes.back().digests, traced.nodes.back().digests);
}

TEST(Tracer, StopsWhenAskedTo) {
  const Trace trace = trace_of("synth:tiny", "batch=16",
                               {.watch = {kAll}, .on_step = [](const RunStep&) { return false; }});
  EXPECT_EQ(trace.nodes.front().digests.size(), 16);
}

}  // namespace
}  // namespace lockstep
