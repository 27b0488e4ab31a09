// The clean engine raises no alarm, and the steps that the planted kinds of fault do not reach.
#include "harness/explain/explain.h"

#include <gmock/gmock.h>

#include "engine/models/open.h"
#include "engine/runtime/forwarding.h"
#include "harness/explain/planted_faults.h"
#include "harness/explain/steps.h"
#include "harness/explain/wording.h"
#include "harness/run/run.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Both<Setup> setups(const char* a, const char* b) {
  return {Setup::parse(a), Setup::parse(b)};
}

Explanation explain_tiny(const BackendRegistry& registry, const Both<Setup>& sides,
                         int64_t repeats = 2) {
  const ModelCase spec{.model = "synth:tiny", .input = RandomSequences{{40}}};
  return explain_case({.test_case = {"tiny", "", spec}, .setups = sides},
                      {.registry = &registry, .repeats = repeats});
}

std::vector<std::string> source_names(const Explanation& found) {
  std::vector<std::string> names(found.sources.size());
  std::ranges::transform(found.sources, names.begin(), &SourceGroup::name);
  return names;
}

/// A model, its type, its input and two setups, all drawn from the seed.
ExplainRequest clean_request(int64_t seed) {
  math::Random random(seed, "clean");
  const auto either = [&] { return random.below(2) == 0; };
  constexpr std::array kTypes = {DType::kF32, DType::kF16, DType::kBf16, DType::kQ8_0,
                                 DType::kQ4_0};
  ModelCase model{either() ? "synth:tiny" : "synth:tiny-gpt2", kTypes[random.below(5)],
                  either() ? DType::kF16 : DType::kF32};
  if (random.below(4) == 0) {
    model.input = ChunkedInput{"text", std::string(400, 'a') + "bc", 9 + random.below(20), 3};
  } else {
    model.input = RandomSequences{{1 + random.below(70), 1 + random.below(9)}, either(), either()};
  }
  ExplainRequest request{.test_case = {"clean", "", model}, .seed = seed};
  for (Setup& setup : request.setups) {
    setup.set("backend", either() ? "cpu" : "blas");
    setup.set("batch", std::to_string(1 + random.below(either() ? 8 : 80)));
    setup.set("threads", std::to_string(1 + random.below(2)));
    setup.set("poison", either() ? "on" : "off").set("reuse", random.below(4) > 0 ? "on" : "off");
    setup.set("place", random.below(4) > 0 ? "none" : "attention:blas");
  }
  return request;
}

Report run_request(ExplainRequest request, const BackendRegistry& registry) {
  for (const Setup& setup : request.setups) {
    request.test_case.grids.push_back(Grid::of(setup, registry));
  }
  return run_cases({request.test_case}, {.context = {.registry = &registry, .seed = request.seed}});
}

TEST(Explain, RaisesNoAlarmOverTheCleanEngine) {
  const BackendRegistry registry = standard_backends();
  std::map<Verdict, int> verdicts;
  for (int64_t seed = 0; seed < 100; ++seed) {
    const ExplainRequest request = clean_request(seed);
    EXPECT_TRUE(run_request(request, registry).passed()) << seed;
    const Explanation found = explain_case(request, {.registry = &registry, .repeats = 2});
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, explanation_text(found)));
    EXPECT_TRUE(found.passed());
    EXPECT_THAT(found.notes, IsEmpty());  // Every node gave alone what it gave in the run.
    EXPECT_EQ(found.verdict == Verdict::kIdentical, !found.first);
    EXPECT_EQ(found.workaround.value_or(Workaround{}).works, found.first.has_value());
    ++verdicts[found.verdict];
  }
  for (const Verdict verdict : {Verdict::kIdentical, Verdict::kRounding, Verdict::kPrecision}) {
    EXPECT_GE(verdicts[verdict], 5) << name_of(verdict);
  }
}

TEST(Explain, BlamesOnlyTheAxisThatMatters) {
  const Explanation found = explain_tiny(
      planted::plant("blk.1.ffn_up", planted::from_tokens(7), planted::sum_backwards),
      setups("backend=suspect,batch=2,threads=1", "backend=suspect,batch=40,threads=2,reuse=off"));
  std::vector<std::string> axes;
  axes.reserve(found.axes.size());
  for (const AxisReport& axis : found.axes) {
    axes.push_back(fmt::format("{} {}", axis.axis, axis.matters));
  }
  EXPECT_THAT(axes, ElementsAre("batch true", "threads false", "reuse false"));
  EXPECT_THAT(explanation_text(found), HasSubstr("between batch 6 and batch 7"));
  ASSERT_TRUE(found.orders.has_value());
  EXPECT_EQ(found.orders.value_or(Orders{}).sides[0].words, "sequential");
  EXPECT_THAT(found.orders.value_or(Orders{}).sides[1].words, HasSubstr("reverse"));
}

/// Rounding moves every bit from the first node on, and the bug's own boundary is the one wanted.
TEST(Explain, FindsABugBehindRounding) {
  const auto fault = [](const planted::KernelRun& sound, const KernelCall& call) {
    planted::drop_last_term(sound, call);
  };
  BackendRegistry registry =
      planted::plant("blk.2.ffn_down", planted::from_tokens(12), fault, Guarantee::kBounded);
  registry.add(standard_backends().find("blas"));
  const Explanation found = explain_tiny(
      registry, setups("backend=suspect,batch=1", "backend=suspect,batch=40,place=attention:blas"));
  EXPECT_EQ(name_of(found.verdict), "bug");
  EXPECT_EQ(found.first.value_or(NodeReport{}).location.node, "blk.0.attention");
  EXPECT_EQ(found.fault.value_or(FaultReport{}).node.location.node, "blk.2.ffn_down");
  EXPECT_EQ(found.fault.value_or(FaultReport{}).sides, (Both<bool>{false, true}));
  EXPECT_THAT(source_names(found), ElementsAre("attention", "ffn_down"));
  ASSERT_EQ(found.axes.size(), 2);
  EXPECT_EQ(found.axes[0].boundary, (Both<int64_t>{11, 12}));
  EXPECT_FALSE(found.axes[1].matters);
  EXPECT_TRUE(found.workaround.value_or(Workaround{}).works);
}

TEST(Explain, FindsABugThatBothSidesShare) {
  const Explanation found =
      explain_tiny(planted::plant("blk.1.attn_v", planted::from_tokens(1), planted::drop_last_term),
                   setups("backend=suspect,batch=1", "backend=suspect,batch=40"));
  EXPECT_EQ(name_of(found.verdict), "bug");
  EXPECT_FALSE(found.first);
  EXPECT_THAT(headline(found), HasSubstr("blk.1.attn_v is wrong on both sides"));
  EXPECT_EQ(found.workaround.value_or(Workaround{}).place(), "attn_v@1:cpu");
}

/// On 2,049 terms TF32 keeps the worst-case bound, and these inputs are not fit for the RMS one.
TEST(Explain, FindsALossOfPrecisionOnRandomInputs) {
  const BackendRegistry registry = planted::plant(
      "matmul", planted::from_tokens(2), planted::narrow_activations(planted::through_tf32));
  OpCase op{&find_record("matmul"), {{{"type", "f32"}, {"rows", "17"}, {"width", "2049"}}}};
  op.pattern = Pattern::kSmall;
  const Explanation found =
      explain_case({.test_case = {"long", "", op},
                    .setups = setups("backend=suspect,batch=1", "backend=suspect")},
                   {.registry = &registry, .repeats = 2});
  EXPECT_THAT(found.fault.value_or(FaultReport{}).message, HasSubstr("a loss of precision"));
}

/// A fault that shows only when nothing computes digests between the nodes.
TEST(Explain, SaysWhenTracingChangesTheOutcome) {
  class DigestWatcher final : public ForwardingStream {
   public:
    DigestWatcher(std::unique_ptr<Stream> inner, bool& traced)
        : ForwardingStream(std::move(inner)), traced_(traced) {}

    void run(const Kernel& kernel, const KernelCall& call) override {
      traced_ = traced_ && call.node->name() != "token_embd";
      ForwardingStream::run(kernel, call);
    }
    void digest_rows(const TensorView& values, uint64_t* digests) override {
      traced_ = true;
      ForwardingStream::digest_rows(values, digests);
    }

   private:
    bool& traced_;
  };

  bool traced = false;
  BackendRegistry registry = planted::plant(
      "blk.1.ffn_up", [&](const KernelCall&) { return !traced; }, planted::drop_last_term);
  const auto watch = [&](std::unique_ptr<Stream> stream) {
    return std::make_unique<DigestWatcher>(std::move(stream), traced);
  };
  registry.add(
      {"suspect", with_wrapped_devices(registry.find("suspect").make,
                                       [&](const std::shared_ptr<Device>& device, int /*copy*/) {
                                         return std::make_shared<ForwardingDevice>(device, watch);
                                       })});
  const Explanation found =
      explain_tiny(registry, setups("backend=cpu", "backend=suspect,devices=cpu,cuda-graphs=off"));
  EXPECT_EQ(name_of(found.verdict), "race");
  EXPECT_FALSE(found.sides[0].tracing_changes_it);
  EXPECT_THAT(headline(found), HasSubstr("side B gives one result when it is traced"));
}

/// Too rare for two whole runs, at a node that differs between the sides anyway.
TEST(Explain, CatchesARaceByRepeatingTheSuspectNode) {
  const auto fault = [rare = planted::one_call_in_twenty(1)](const planted::KernelRun& sound,
                                                             const KernelCall& call) {
    planted::sum_backwards(sound, call);
    planted::last_output(call) += rare(call) ? 1 : 0;
  };
  const Explanation found =
      explain_tiny(planted::plant("blk.0.attn_k", planted::from_tokens(1), fault),
                   setups("backend=cpu", "backend=suspect"));
  EXPECT_EQ(name_of(found.verdict), "race");
  EXPECT_EQ(found.first.value_or(NodeReport{}).location.node, "blk.0.attn_k");
  EXPECT_EQ(found.sides[1].whole.odd, 0);
  EXPECT_THAT(found.sides[1].node.odd, testing::AllOf(testing::Ge(1), testing::Le(15)));
}

/// Too rare for two whole runs, and at a source that is not the first.
TEST(Explain, CatchesARaceAtALaterSource) {
  const auto fault = [rare = planted::one_call_in_twenty(1)](const planted::KernelRun& sound,
                                                             const KernelCall& call) {
    planted::sum_backwards(sound, call);
    planted::last_output(call) += rare(call) ? 1 : 0;
  };
  BackendRegistry registry = planted::plant("blk.0.ffn_down", planted::from_tokens(1), fault);
  registry.add(standard_backends().find("blas"));
  const Explanation found =
      explain_tiny(registry, setups("backend=cpu", "backend=suspect,place=attention:blas"));
  EXPECT_EQ(name_of(found.verdict), "race");
  EXPECT_EQ(found.first.value_or(NodeReport{}).location.node, "blk.0.ffn_down");
  EXPECT_EQ(found.sides[1].whole.odd, 0);
}

/// After its two whole runs, the side goes wrong in the run whose layers are checked; or in the
/// replay and in the run that checks on that.
TEST(Explain, CallsItARaceWhenALaterRunStrays) {
  for (const auto& [first, last] : {std::pair(3, 3), std::pair(4, 5)}) {
    const auto strays = [first = first, last = last,
                         calls = std::make_shared<int>()](const KernelCall& /*call*/) {
      ++*calls;
      return *calls >= first && *calls <= last;
    };
    const Explanation found =
        explain_tiny(planted::plant("blk.1.ffn_up", strays, planted::sum_backwards),
                     setups("backend=cpu", "backend=suspect"));
    EXPECT_THAT(
        headline(found),
        HasSubstr("race: side B differs from itself in 1 of 3 runs, first at blk.1.ffn_up"));
  }
}

TEST(Explain, TellsStaleMemoryFromARace) {
  // Unless poison was put there, the value that is left behind is another each time.
  const auto fault = [stale = std::make_shared<float>()](const planted::KernelRun& sound,
                                                         const KernelCall& call) {
    planted::skip_last_output(sound, call);
    float& left = planted::last_output(call);
    left = std::isnan(left) ? left : ++*stale;
  };
  const Explanation found =
      explain_tiny(planted::plant("blk.1.attn_output", planted::from_tokens(1), fault),
                   setups("backend=cpu", "backend=suspect"));
  EXPECT_EQ(name_of(found.verdict), "bug");
  EXPECT_EQ(found.fault.value_or(FaultReport{}).node.location.node, "blk.1.attn_output");
  EXPECT_EQ(found.sides[1].setup.get("poison"), "on");
  EXPECT_THAT(found.notes, ElementsAre(HasSubstr("reads what other work left there")));
}

/// What a library does that multiplies its output by a beta of zero.
TEST(Explain, KeepsTheRunApartFromItsPoisonedReplay) {
  const auto fault = [](const planted::KernelRun& sound, const KernelCall& call) {
    const float before = planted::last_output(call);
    sound(call);
    planted::last_output(call) += 0 * before;
  };
  const Explanation found =
      explain_tiny(planted::plant("blk.1.attn_output", planted::from_tokens(1), fault),
                   setups("backend=cpu", "backend=suspect"));
  EXPECT_EQ(name_of(found.verdict), "bug");
  EXPECT_EQ(found.fault.value_or(FaultReport{}).node.location.node, "blk.1.attn_output");
  EXPECT_FALSE(found.first);
  EXPECT_FALSE(found.logits);
  EXPECT_FALSE(found.range.value_or(RangeReport{}).first_non_finite);
  EXPECT_THAT(found.notes, ElementsAre(HasSubstr("gives other bits alone, in poisoned memory")));
}

TEST(Explain, SaysWhenOnlyASampleWasChecked) {
  const BackendRegistry registry = standard_backends();
  const ExplainRequest request{
      .test_case = {"long", "", ModelCase{.model = "synth:tiny", .input = RandomSequences{{300}}}},
      .setups = setups("batch=100", "batch=300")};
  const Explanation sampled = explain_case(request, {.registry = &registry, .repeats = 2});
  const Explanation whole =
      explain_case(request, {.registry = &registry, .repeats = 2, .every_node = true});
  EXPECT_LT(sampled.checked_share, 1);
  EXPECT_THAT(headline(sampled), HasSubstr("a sample"));
  EXPECT_EQ(whole.checked_share, 1);
  EXPECT_THAT(headline(whole), testing::Not(HasSubstr("a sample")));
}

TEST(PlaceRules, NameJustTheChosenNodes) {
  const Model model(open_model("synth:tiny"));
  const std::vector<Node>& nodes = model.graph().nodes();
  const auto rules = [&](const std::function<bool(const Node&)>& choose) {
    std::vector<bool> chosen(nodes.size());
    std::transform(nodes.begin(), nodes.end(), chosen.begin(), choose);
    const std::string text = place_rules_for(nodes, chosen, "cpu");
    const Placement placement(text);
    const std::string unmoved;
    for (const Node& node : nodes) {
      EXPECT_EQ(placement.backend_for(node, unmoved) == "cpu", choose(node)) << node.name();
    }
    return text;
  };
  const auto multiplies = [](const Node& node) { return name_of(node.op) == "matmul"; };
  EXPECT_EQ(rules([](const Node&) { return false; }), "");
  EXPECT_EQ(rules(multiplies), "matmul:cpu");
  EXPECT_EQ(rules([&](const Node& node) { return multiplies(node) && node.layer >= 1; }),
            "matmul@1-2:cpu");
  EXPECT_EQ(rules([](const Node& node) { return node.role == "ffn_up" && node.layer != 1; }),
            "ffn_up@0:cpu/ffn_up@2:cpu");
  EXPECT_EQ(
      rules([](const Node& node) { return node.role == "logits" || node.role == "attention"; }),
      "attention:cpu/logits:cpu");
  math::Random random(0, "rules");
  for (int round = 0; round < 50; ++round) {
    const uint64_t draw = random.bits();
    rules([&](const Node& node) { return math::Random(draw, node.name()).below(8) > 0; });
  }
}

}  // namespace
}  // namespace lockstep
