// Each kind of fault, at a node drawn from a seed: `run` must find it, and `explain`, given nothing
// but the folder of results, must name the node and the verdict.
#include <gmock/gmock.h>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/base/testing.h"
#include "engine/formats/gguf.h"
#include "engine/models/open.h"
#include "engine/training/gradient_graph.h"
#include "harness/explain/explain.h"
#include "harness/explain/planted_faults.h"
#include "harness/explain/wording.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/results/folder.h"
#include "harness/run/run.h"

namespace lockstep::planted {
namespace {

constexpr int kSeeds = 5;

constexpr const char* kTwoSequences = R"("sequences": [70, 11])";
constexpr const char* kBatches = R"("threads": 2, "batch": [1, "all"])";

/// What is planted, and the case that has its trigger.
struct Injection {
  std::string model = "synth:tiny";
  std::string node;
  Trigger trigger = from_tokens(1);
  Fault fault;
  Guarantee guarantee = Guarantee::kExact;
  std::string type = "f32";
  std::string input = kTwoSequences;
  std::string axes = kBatches;
  std::string backends = R"("suspect")";
  int64_t repeats = 3;
};

class Planted : public testing::TestWithParam<int> {
 protected:
  bool either() { return random_.below(2) == 0; }

  template <typename Choice>
  Choice one_of(const std::vector<Choice>& choices) {
    return choices[random_.below(std::ssize(choices))];
  }

  std::string any_model() { return either() ? "synth:tiny" : "synth:tiny-gpt2"; }

  /// A node whose op or role is one of `words`.
  std::string draw_node(const std::string& name, const std::vector<std::string>& words) {
    const Model model(open_model(name));
    std::vector<std::string> names;
    for (const Node& node : model.graph().nodes()) {
      if (std::ranges::count(words, node.role) + std::ranges::count(words, name_of(node.op)) > 0) {
        names.push_back(node.name());
      }
    }
    return one_of(names);
  }

  /// synth:tiny with the first `channels` of a norm's weight set to `value`, so that the product
  /// after it sees such activations.
  std::string model_with_norm(const std::string& product, int64_t channels, float value) {
    ModelSource source = open_model("synth:tiny");
    const std::string name = product.substr(0, product.rfind('_')) + "_norm.weight";
    TensorSource& norm = source.tensors.at(name);
    std::vector<std::byte> bytes = norm.read_all();
    std::fill_n(reinterpret_cast<float*>(bytes.data()), channels, value);
    norm = source_from_bytes(norm.type, bytes);
    write_gguf(source, folder_ / "model.gguf");
    return folder_ / "model.gguf";
  }

  /// The same among the nodes of synth:tiny's backward pass.
  std::string draw_backward_node(std::string_view op) {
    const Model model(open_model("synth:tiny", DType::kF32));
    const GradientGraph backward(model, 2, GradientsOf::kWeights);
    std::vector<std::string> names;
    for (const Node& node : backward.graph().nodes()) {
      if (name_of(node.op) == op) {
        names.push_back(node.name());
      }
    }
    return one_of(names);
  }

  Report run(const std::filesystem::path& cases, int64_t seed = 0) const {
    return run_cases(read_cases({cases}, registry_),
                     {.context = {.registry = &registry_, .seed = seed}});
  }

  Explanation run_and_explain(const Injection& injection) {
    registry_ = plant(injection.node, injection.trigger, injection.fault, injection.guarantee);
    write_file(
        folder_ / "cases.json",
        fmt::format(R"({{"format": 1, "cases": [{{"name": "case", "model": "{}", "type": "{}",
                               "accuracy": false, {}, {}, "backend": {}}}]}})",
                    injection.model, injection.type, injection.input, injection.axes,
                    injection.backends));
    const Report report = run(folder_ / "cases.json", GetParam());
    const bool drifts = std::ranges::any_of(report.results, [](const Result& result) {
      return result.measured && result.measured->drift.difference.differing > 0;
    });
    // A legal drift is found by being reported, and any other fault by failing.
    EXPECT_TRUE(injection.guarantee == Guarantee::kBounded ? report.passed() && drifts
                                                           : report.count(Status::kFailed) > 0);
    write_results(report, folder_ / "results");
    make_folder(folder_ / "why");
    return explain_case(
        find_request(folder_ / "results", "", registry_),
        {.registry = &registry_, .repeats = injection.repeats, .folder = folder_ / "why"});
  }

  /// The one rule that moves this node.
  static std::string rule_for(const std::string& node) {
    const std::vector<std::string> parts = split(node, '.');
    return parts.size() == 1 ? node + ":cpu" : fmt::format("{}@{}:cpu", parts[2], parts[1]);
  }

  Explanation expect(Verdict verdict, const Injection& injection) {
    const Explanation found = run_and_explain(injection);
    SCOPED_TRACE(injection.node + "\n" + explanation_text(found));
    EXPECT_EQ(name_of(found.verdict), name_of(verdict));
    EXPECT_EQ(found.passed(), injection.guarantee == Guarantee::kBounded);
    EXPECT_EQ(found.first.value_or(NodeReport{}).location.node, injection.node);
    if (verdict == Verdict::kRace) {
      return found;
    }
    EXPECT_EQ(found.fault.value_or(FaultReport{}).node.location.node,
              verdict == Verdict::kBug ? injection.node : "");
    EXPECT_EQ(found.sources.size(), 1);
    const Workaround trial = found.workaround.value_or(Workaround{});
    EXPECT_TRUE(trial.works);
    EXPECT_EQ(trial.place(), rule_for(injection.node));
    return found;
  }

  /// The reproducer is checked as the model was, without the model.
  void expect_replay(const Explanation& found) const {
    EXPECT_TRUE(found.reproducer.value_or(Reproducer{}).shows);
    EXPECT_EQ(run(folder_ / "why/case.json").passed(), found.passed());
  }

  static void expect_boundary(const Explanation& found, const std::string& axis, int64_t first) {
    const auto report = std::ranges::find(found.axes, axis, &AxisReport::axis);
    ASSERT_NE(report, found.axes.end());
    EXPECT_EQ(report->boundary, (Both<int64_t>{first - 1, first}));
  }

  TemporaryFolder folder_;
  BackendRegistry registry_;
  math::Random random_{static_cast<uint64_t>(GetParam()),
                       testing::UnitTest::GetInstance()->current_test_info()->name()};
};

TEST_P(Planted, Kind1OrderFollowsBatch) {
  const std::string model = any_model();
  const auto threshold = one_of<int64_t>({2, 5, 33});
  const Explanation found =
      expect(Verdict::kRounding,
             {model, draw_node(model, {"matmul", "rms_norm", "layer_norm"}), from_tokens(threshold),
              sum_backwards, GetParam() % 2 == 0 ? Guarantee::kExact : Guarantee::kBounded});
  expect_boundary(found, "batch", threshold);
  expect_replay(found);
}

TEST_P(Planted, Kind2OrderFollowsSlotOrNeighbour) {
  Injection injection{any_model()};
  injection.node = draw_node(injection.model, {"attention"});
  injection.fault = sum_backwards;
  if (GetParam() % 2 == 0) {
    injection.trigger = [](const KernelCall& call) {
      return AttentionCall(call).sequence(0) != AttentionCall(call).sequence(call.tokens - 1);
    };
  } else {
    // Alone, each chunk starts in page 0; together, the second does not.
    injection.input = R"("chunk": 21, "chunks": 3)";
    injection.axes = R"("threads": 2, "batch": [21, 42])";
    injection.trigger = [](const KernelCall& call) {
      return AttentionCall(call).page(call.tokens - 1, 0) > 0;
    };
  }
  expect(Verdict::kRounding, injection);
}

TEST_P(Planted, Kind3OrderFollowsThreads) {
  Injection injection{any_model()};
  injection.node = draw_node(injection.model, {"matmul", "rms_norm", "layer_norm", "attention"});
  injection.trigger = [](const KernelCall& call) { return cpu::pool_of(call).threads() >= 3; };
  injection.fault = sum_backwards;
  injection.axes = R"("threads": [1, 4], "batch": "all")";
  const Explanation found = expect(Verdict::kRounding, injection);
  expect_boundary(found, "threads", 3);
  expect_replay(found);
}

TEST_P(Planted, Kind4F16Overflows) {
  const std::string node = draw_node("synth:tiny", {"ffn_gate", "ffn_up"});
  const Explanation found = expect(
      Verdict::kBug,
      {model_with_norm(node, 1, 1e5F), node, from_tokens(32), narrow_activations(through_f16)});
  expect_boundary(found, "batch", 32);
  const RangeReport range = found.range.value_or(RangeReport{});
  EXPECT_EQ(range.first_non_finite.value_or(Location{}).node, node);
  EXPECT_LT(range.f16_headroom(), 1);
  EXPECT_EQ(found.nearer(), 0);
  expect_replay(found);
}

TEST_P(Planted, Kind5PrecisionIsLostSilently) {
  const std::string model = any_model();
  const Explanation found = expect(
      Verdict::kBug,
      GetParam() == 0 ? Injection{"synth:tiny", "rope_table", from_tokens(9), rotate_by_f16_angles}
                      : Injection{model, draw_node(model, {"matmul"}), from_tokens(9),
                                  narrow_activations(through_tf32)});
  expect_boundary(found, "batch", 9);
  expect_replay(found);
}

TEST_P(Planted, Kind6TailIsDroppedOrUnwritten) {
  const std::string model = any_model();
  const std::vector<std::string> ops = {"matmul", "rms_norm", "layer_norm", "gelu",
                                        "silu",   "add",      "mul",        "attention"};
  expect_replay(expect(
      Verdict::kBug,
      GetParam() % 2 == 0
          ? Injection{model, draw_node(model, ops), from_tokens(25), skip_last_output}
          : Injection{model, draw_node(model, {"matmul"}), from_tokens(25), drop_last_term}));
}

TEST_P(Planted, Kind9StrideIsIgnored) {
  const std::string node = draw_node("synth:tiny-gpt2", {"attention", "cache_write"});
  expect_replay(expect(Verdict::kBug, {"synth:tiny-gpt2", node, from_tokens(1), ignore_stride}));
}

TEST_P(Planted, Kind10HeadsAreMismapped) {
  const auto few_rows = [](const KernelCall& call) { return call.tokens <= 4; };
  expect_replay(expect(Verdict::kBug, {"synth:tiny", draw_node("synth:tiny", {"attention"}),
                                       few_rows, swap_kv_heads}));
}

TEST_P(Planted, Kind11EmptyTileGivesNan) {
  Injection injection{any_model()};
  injection.node = draw_node(injection.model, {"attention"});
  injection.fault = mishandle_empty_tile;
  injection.input = R"("sequences": [65])";
  expect_replay(expect(Verdict::kBug, injection));
}

TEST_P(Planted, Kind12QuantiserDividesByZero) {
  const std::string node =
      draw_node("synth:tiny", {"attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"});
  const Explanation found = expect(Verdict::kBug, {.model = model_with_norm(node, 32, 0),
                                                   .node = node,
                                                   .fault = divide_by_zero_scale,
                                                   .type = either() ? "q8_0" : "q4_0",
                                                   .backends = R"(["cpu", "suspect"])"});
  expect_replay(found);
}

TEST_P(Planted, Kind13DeadCellsAreRead) {
  Injection injection{any_model()};
  injection.node = draw_node(injection.model, {"attention"});
  if (GetParam() % 2 == 0) {
    injection.fault = read_dead_cell(0);
    injection.axes = R"("threads": 2, "batch": [1, "all"], "poison": "on")";
    injection.backends = R"(["cpu", "suspect"])";
  } else {
    // The second chunk finds the first one's values there.
    injection.fault = read_dead_cell(0.01F);
    injection.input = R"("chunk": 21, "chunks": 2)";
    injection.axes = R"("threads": 2, "batch": [8, 42])";
  }
  expect(Verdict::kBug, injection);
}

TEST_P(Planted, Kind14OneRunInTwentyRaces) {
  Injection injection{any_model()};
  injection.node = draw_node(injection.model, {"matmul", "attention", "rms_norm", "layer_norm"});
  injection.trigger = one_call_in_twenty(GetParam());
  injection.fault = skip_last_output;
  injection.axes = fmt::format(R"({}, "poison": {})", kBatches, GetParam() % 2 == 0);
  expect(Verdict::kRace, injection);

  // With one call of the node in a run, it takes the full count of repeats to meet it.
  ExplainRequest request = find_request(folder_ / "cases.json", "", registry_);
  request.setups[0] = request.setups[1].with("backend", {});
  const Explanation found =
      explain_case(request, {.registry = &registry_, .repeats = kEnoughRepeats});
  EXPECT_EQ(name_of(found.verdict), "race");
  EXPECT_EQ(found.first.value_or(NodeReport{}).location.node, injection.node);
  EXPECT_FALSE(found.sides[0].races());
  EXPECT_THAT(found.sides[1].whole.odd, testing::AllOf(testing::Ge(1), testing::Le(15)));
}

/// Between them, the seeds plant it in every backward op.
TEST_P(Planted, AWrongValueInABackwardNode) {
  constexpr std::array kOps = {OutProd::kName,     SoftmaxBack::kName,     RmsNormBack::kName,
                               SiluBack::kName,    RopeBack::kName,        BroadcastBack::kName,
                               GetRowsBack::kName, CrossEntropyBack::kName};
  const Fault nudge = [](const KernelRun& sound, const KernelCall& call) {
    sound(call);
    last_output(call) += 0.01F;
  };
  for (size_t index = GetParam() % kSeeds; index < kOps.size(); index += kSeeds) {
    expect_replay(expect(Verdict::kBug, {.node = draw_backward_node(kOps[index]),
                                         .fault = nudge,
                                         .input = R"("sequences": [9, 5], "gradients": "weights")",
                                         .backends = R"(["cpu", "suspect"])"}));
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Planted, testing::Range(0, kSeeds));

}  // namespace
}  // namespace lockstep::planted
