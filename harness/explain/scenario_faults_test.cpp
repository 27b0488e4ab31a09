// Faults of state, planted in an exact backend and in a bounded one. A case of the suite must find
// each with no other backend and no golden to compare with, and `explain` must name its place.
#include <gmock/gmock.h>

#include "engine/base/testing.h"
#include "harness/explain/explain.h"
#include "harness/explain/planted_faults.h"
#include "harness/explain/wording.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/run.h"

namespace lockstep::planted {
namespace {

using testing::AnyOf;
using testing::Contains;

constexpr const char* kNeighbours = "neighbours/synth:tiny-mistral/prompt_tokens=80";
constexpr const char* kWindow = "chunks/synth:tiny-mistral/prompt_tokens=70/new_tokens=1";
constexpr const char* kLoad = "load/synth:tiny/sampled/q8_0";
constexpr const char* kStale = "stale/synth:tiny-qwen35/prompt_tokens=30/new_tokens=4";
constexpr const char* kRestore = "restore/synth:tiny/q8_0";

class PlantedInScenario : public testing::TestWithParam<Guarantee> {
 protected:
  /// Runs a case of the suite on the suspect alone, and gives the checks that failed.
  std::set<std::string> run(const std::string& name, const std::string& node,
                            const Trigger& trigger, const Fault& fault) {
    registry_ = plant(node, trigger, fault, GetParam());
    const std::vector<Case> suite = read_cases({"scenarios"}, standard_backends());
    const auto found = std::ranges::find(suite, name, &Case::name);
    if (found == suite.end()) {
      throw std::runtime_error("the suite lacks " + name);
    }
    Case test_case = *found;
    test_case.grids = {Grid::of(Setup::parse("backend=suspect,threads=1,batch=32"), registry_)};
    report_ = run_cases({test_case}, {.context = {.registry = &registry_}});
    std::set<std::string> names;
    for (const CheckKind kind : report_.results.at(0).failed_checks()) {
      names.emplace(name_of(kind));
    }
    return names;
  }

  Explanation explained(Verdict verdict, int64_t repeats = 2) {
    const ExplainRequest request = request_about(report_, report_.cases.at(0).name, {});
    const Explanation found = explain_case(
        request,
        {.registry = &registry_, .repeats = repeats, .every_node = true, .folder = folder_ / ""});
    EXPECT_EQ(name_of(found.verdict), name_of(verdict)) << explanation_text(found);
    return found;
  }

  static Location fault_of(const Explanation& found, const std::string& node,
                           const std::string& event) {
    const Location location = found.fault.value_or(FaultReport{}).node.location;
    EXPECT_EQ(location.node, node) << explanation_text(found);
    EXPECT_EQ(found.scenario.value_or(ScenarioReport{}).event.name(), event)
        << explanation_text(found);
    return location;
  }

  Completions completions() const {
    const Measurements measured = report_.results.at(0).measured.value_or(Measurements{});
    return measured.scenario.value_or(ScenarioFigures{}).completions.value_or(Completions{});
  }

  bool is_exact() const { return GetParam() == Guarantee::kExact; }

  TemporaryFolder folder_;
  BackendRegistry registry_;
  Report report_;
};

TEST_P(PlantedInScenario, Kind2OrderFollowsNeighbour) {
  const auto has_company = [](const KernelCall& call) {
    return AttentionCall(call).sequence(0) != AttentionCall(call).sequence(call.tokens - 1);
  };
  EXPECT_EQ(run(kNeighbours, "blk.1.attention", has_company, sum_backwards),
            is_exact() ? std::set<std::string>{"plain"} : std::set<std::string>{});
  const Explanation found = explained(Verdict::kRounding);
  EXPECT_EQ(found.passed(), !is_exact());
  EXPECT_EQ(found.first.value_or(NodeReport{}).location.node, "blk.1.attention");
  EXPECT_EQ(found.scenario.value_or(ScenarioReport{}).event.name(), "neighbour");
}

TEST_P(PlantedInScenario, Kind13DeadCellsOfTheLastRequestAreRead) {
  EXPECT_THAT(run("after/synth:tiny/f16", "blk.0.attention", from_tokens(1), read_dead_cell(0.01F)),
              Contains("bound"));
  const Explanation found = explained(Verdict::kBug);
  EXPECT_EQ(found.fault.value_or(FaultReport{}).node.location.node, "blk.0.attention");
}

TEST_P(PlantedInScenario, Kind14Races) {
  EXPECT_THAT(run(kWindow, "blk.1.ffn_down", one_call_in_twenty(0), skip_last_output),
              Contains("repeat"));
  explained(Verdict::kRace, 10);
}

TEST_P(PlantedInScenario, Kind18RestoreIsOffByOne) {
  EXPECT_THAT(run(kRestore, "blk.1.cache_v", copies_cells(129), drop_last_cell), Contains("state"));
  const Explanation found = explained(Verdict::kBug);
  const Location fault = fault_of(found, "blk.1.cache_v", "restore");
  EXPECT_EQ(fault.layer, 1);
  EXPECT_EQ(fault.position, 128);
  const Location first = found.first.value_or(NodeReport{}).location;
  EXPECT_EQ(first.node, "blk.1.attention");
  EXPECT_EQ(first.position, 129);
}

TEST_P(PlantedInScenario, Kind18FullHitIsOffByOne) {
  EXPECT_THAT(run("prefix/synth:tiny/prompt_tokens=128/q8_0", "blk.2.cache_k", copies_cells(1),
                  drop_last_cell),
              Contains("state"));
  EXPECT_EQ(fault_of(explained(Verdict::kBug), "blk.2.cache_k", "hit").position, 126);
}

TEST_P(PlantedInScenario, Kind19ShiftSkipsASequence) {
  EXPECT_THAT(run("shift/synth:tiny/prompt_tokens=100/new_tokens=3/shifts=40/q8_0", "blk.1.rope_k",
                  second_shift_in_a_row(), do_nothing),
              Contains("shift"));
  const Location fault = fault_of(explained(Verdict::kBug), "blk.1.cache_k", "shift");
  EXPECT_EQ(fault.sequence, 1);
  EXPECT_EQ(fault.position, 0);
}

TEST_P(PlantedInScenario, Kind20WindowIsOffByOne) {
  // Too wide shows at the first token that should lose a key, and too narrow one sooner.
  for (const auto& [keys, position] : {std::pair(1, 70), std::pair(-1, 69)}) {
    EXPECT_THAT(run(kWindow, "blk.1.attention", from_tokens(1), widen_window(keys)),
                Contains("bound"));
    const Explanation found = explained(Verdict::kBug);
    // The plain run is wrong too, so no event brings it on.
    EXPECT_EQ(fault_of(found, "blk.1.attention", "none").position, position);
    EXPECT_TRUE(found.reproducer.value_or(Reproducer{}).shows);
  }
}

TEST_P(PlantedInScenario, Kind21LogitsGoToTheWrongToken) {
  EXPECT_THAT(run(kNeighbours, "output_rows", from_tokens(2), take_last_rows), Contains("bound"));
  const Explanation found = explained(Verdict::kBug);
  EXPECT_EQ(found.fault.value_or(FaultReport{}).node.location.node, "output_rows");
  EXPECT_EQ(found.first.value_or(NodeReport{}).location.node, "output_rows");
}

TEST_P(PlantedInScenario, Kind29AReusedSlotKeepsItsState) {
  for (const char* node : {"blk.0.conv", "blk.1.delta_net"}) {
    EXPECT_THAT(run(kStale, node, from_tokens(1), keep_stale_state),
                Contains(AnyOf("bound", "state")));
    const Location fault = explained(Verdict::kBug).fault.value_or(FaultReport{}).node.location;
    EXPECT_EQ(fault.node, node);
    EXPECT_EQ(fault.position, 0);
  }
}

TEST_P(PlantedInScenario, Kind29StateIsLostAfterTheThirdChunk) {
  const auto is_third = [](const KernelCall& call) {
    return call.tokens > 1 && position_in(call, 0) == 6;
  };
  for (const char* node : {"blk.0.conv", "blk.1.delta_net"}) {
    EXPECT_THAT(run(kStale, node, is_third, lose_state),
                Contains(AnyOf("bound", "state", "layer")));
    const Location fault = explained(Verdict::kBug).fault.value_or(FaultReport{}).node.location;
    EXPECT_EQ(fault.node, node);
    EXPECT_EQ(fault.position, 22) << "the chunk's last token, whose own output is right";
  }
}

TEST_P(PlantedInScenario, Kind29AnIdleSequenceLosesItsState) {
  EXPECT_THAT(run(kStale, "blk.1.delta_net", from_tokens(1), touch_next_state),
              Contains(AnyOf("guards", "state")));
  const Explanation found = explained(Verdict::kBug);
  EXPECT_EQ(found.fault.value_or(FaultReport{}).node.location.node, "blk.1.delta_net");
}

TEST_P(PlantedInScenario, ALoadSeesAnOrderThatFollowsTheBatch) {
  EXPECT_EQ(run(kLoad, "blk.0.attn_norm", from_tokens(9), sum_backwards),
            is_exact() ? std::set<std::string>{"plain"} : std::set<std::string>{});
  EXPECT_GT(completions().distinct_logits, 1);
}

TEST_P(PlantedInScenario, ALoadCountsCompletionsThatGoAstray) {
  EXPECT_THAT(run(kLoad, "output_rows", from_tokens(2), take_last_rows), Contains("bound"));
  EXPECT_GT(completions().distinct, 100);
  EXPECT_LE(completions().commonest + completions().distinct, 1001);
}

INSTANTIATE_TEST_SUITE_P(Guarantees, PlantedInScenario,
                         testing::Values(Guarantee::kExact, Guarantee::kBounded));

}  // namespace
}  // namespace lockstep::planted
