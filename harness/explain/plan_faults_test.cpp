// Kinds 15 to 17, which lie in the plan and in no node: `run` must find each, and `explain`, given
// nothing but the folder of results, must name the switch. They are planted in wrapping streams.
#include <gmock/gmock.h>

#include "engine/base/file.h"
#include "engine/base/testing.h"
#include "engine/runtime/forwarding.h"
#include "harness/explain/explain.h"
#include "harness/explain/planted_faults.h"
#include "harness/explain/wording.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/results/folder.h"
#include "harness/run/run.h"

namespace lockstep::planted {
namespace {

constexpr int kSeeds = 5;

// Of synth:tiny, for one token.
constexpr int64_t kResidualBytes = 128 * sizeof(float);
constexpr int64_t kRopeTableBytes = 32 * sizeof(float);

// A missing wait is planted by its effect, one of the orders that it allows: a real one would show
// by luck, and ThreadSanitizer would rightly stop at it.

/// Kind 15. Whenever it `strikes`, the copy of `bytes` that brings a value to this device is left
/// out, as is in effect one that does not wait for its source.
class LossyStream final : public ForwardingStream {
 public:
  LossyStream(std::unique_ptr<Stream> inner, int64_t bytes, Trigger strikes)
      : ForwardingStream(std::move(inner)), bytes_(bytes), strikes_(std::move(strikes)) {}

  void run(const Kernel& kernel, const KernelCall& call) override {
    ran_ = true;
    ForwardingStream::run(kernel, call);
  }

  void copy(const RowCopy& rows) override {
    if (ran_ || rows.row_bytes != bytes_ || !strikes_({})) {
      ForwardingStream::copy(rows);
    }
  }

  /// A trace fetches its digests after the evaluation, and they may have the size of an arrival.
  void digest_rows(const TensorView& values, uint64_t* digests) override {
    digests_due_ = true;
    ForwardingStream::digest_rows(values, digests);
  }

  void finish() override {
    ran_ = std::exchange(digests_due_, false);
    ForwardingStream::finish();
  }

 private:
  int64_t bytes_;
  Trigger strikes_;
  bool ran_ = false;
  bool digests_due_ = false;
};

/// Kind 15. Nothing waits for one node of a side lane, which runs when all else is done.
class LateStream final : public ForwardingStream {
 public:
  LateStream(std::unique_ptr<Stream> inner, std::string node)
      : ForwardingStream(std::move(inner)), node_(std::move(node)) {}

  void copy(const RowCopy& rows) override {
    is_main_ = true;
    ForwardingStream::copy(rows);
  }

  void run(const Kernel& kernel, const KernelCall& call) override {
    if (is_main_ || call.node->name() != node_) {
      ForwardingStream::run(kernel, call);
    } else {
      late_.emplace_back(&kernel, call);
    }
  }

  void finish() override {
    for (const auto& [kernel, call] : std::exchange(late_, {})) {
      ForwardingStream::run(*kernel, call);
    }
    ForwardingStream::finish();
  }

 private:
  std::string node_;
  bool is_main_ = false;
  std::vector<std::pair<const Kernel*, KernelCall>> late_;
};

/// Kind 16. One argument of one node is recorded at an address that later evaluations have left.
class StaleGraphStream final : public ForwardingStream {
 public:
  StaleGraphStream(std::unique_ptr<Stream> inner, std::string node, size_t input)
      : ForwardingStream(std::move(inner)), node_(std::move(node)), input_(input) {}

  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& give) override {
    finish();
    recording_ = true;
    std::unique_ptr<CapturedGraph> graph = ForwardingStream::capture(give);
    recording_ = false;
    return graph;
  }

  void run(const Kernel& kernel, const KernelCall& call) override {
    KernelCall own = call;
    if (recording_ && call.node->name() == node_) {
      own.inputs[input_] = left_behind_.emplace_back(call.inputs[input_]).view();
    }
    ForwardingStream::run(kernel, own);
  }

 private:
  std::string node_;
  size_t input_;
  bool recording_ = false;
  std::vector<Tensor> left_behind_;
};

/// Kind 17: a fused norm goes wrong at one node, for 2 to 8 tokens.
BackendRegistry::Factory with_fused_fault(const std::string& node, const Fault& fault) {
  return [=](const RuntimeOptions& options) {
    Backend backend = cpu::make_backend(options);
    for (Kernel& kernel : backend.kernels) {
      if (kernel.op == fused::kScaledNorm) {
        kernel.run = [=, sound = kernel.run](const KernelCall& call) {
          const bool strikes = call.node->name() == node && call.tokens >= 2 && call.tokens <= 8;
          strikes ? fault(sound, call) : sound(call);
        };
      }
    }
    return backend;
  };
}

void use_other_epsilon(const KernelRun& sound, KernelCall call) {
  const Op other = RmsNorm{1e-6F};
  call.op = &other;
  sound(call);
}

void overwrite_input(const KernelRun& sound, KernelCall call) {
  sound(call);
  copy_elements(call.output, call.inputs[0]);
}

class PlantedInPlan : public testing::TestWithParam<int> {
 protected:
  /// `cpu` with `wrap` around the streams of the `copy`th device.
  static BackendRegistry::Factory with_streams(int copy, const ForwardingDevice::Wrap& wrap) {
    return with_wrapped_devices(
        cpu::make_backend,
        [=](const std::shared_ptr<Device>& device, int own) -> std::shared_ptr<Device> {
          return own == copy ? std::make_shared<ForwardingDevice>(device, wrap) : device;
        });
  }

  Explanation expect(const BackendRegistry::Factory& suspect, const std::string& axes,
                     const std::string& axis) {
    BackendRegistry registry;
    registry.add({"cpu", suspect});
    write_file(folder_ / "cases.json",
               fmt::format(R"({{"format": 1, "cases": [{{"name": "case", "model": "synth:tiny",
                   "sequences": [40, 11], "accuracy": false, "threads": 1, {}}}]}})",
                           axes));
    const Report report = run_cases(read_cases({folder_ / "cases.json"}, registry),
                                    {.context = {.registry = &registry, .seed = GetParam()}});
    EXPECT_GT(report.count(Status::kFailed), 0);
    write_results(report, folder_ / "results");
    const Explanation found = explain_case(find_request(folder_ / "results", "", registry),
                                           {.registry = &registry, .repeats = 6});
    text_ = explanation_text(found);
    EXPECT_FALSE(found.passed()) << text_;
    EXPECT_THAT(found.cause_switch.value_or(SwitchReport{}).switches,
                testing::ElementsAre(testing::Field(&Switch::axis, axis)))
        << text_;
    EXPECT_THAT(headline(found), testing::EndsWith("that brings it on is " + axis + "."));
    return found;
  }

  void expect_bug_at(const Explanation& found, const std::string& node) const {
    EXPECT_EQ(name_of(found.verdict), "bug") << text_;
    EXPECT_EQ(found.fault.value_or(FaultReport{}).node.location.node, node) << text_;
  }

  TemporaryFolder folder_;
  std::string text_;
  int layer_ = GetParam() % 3;
};

TEST_P(PlantedInPlan, Kind15CopyIsMissing) {
  const bool residual = GetParam() % 2 == 0;
  const int split = 1 + GetParam() / 2 % 2;
  const auto wrap = [=](std::unique_ptr<Stream> stream) {
    return std::make_unique<LossyStream>(
        std::move(stream), 30 * (residual ? kResidualBytes : kRopeTableBytes), from_tokens(0));
  };
  const std::string node = fmt::format("blk.{}.{}", split, residual ? "attn_norm_scale" : "rope_q");
  const std::string between_devices =
      fmt::format(R"("batch": 30, "devices": ["default", "cpu/cpu"], "tensor-split": "{}/{}")",
                  split, 3 - split);
  expect_bug_at(expect(with_streams(1, wrap), between_devices, "devices"), node);
  const std::string from_the_host =
      fmt::format(R"("batch": 30, "devices": "cpu", "gpu-layers": [3, {}])", 3 - split);
  expect_bug_at(expect(with_streams(0, wrap), from_the_host, "gpu-layers"), node);
}

TEST_P(PlantedInPlan, Kind15LaneIsNotAwaited) {
  const std::string node = fmt::format("blk.{}.rope_k", layer_);
  const auto wrap = [&](std::unique_ptr<Stream> stream) {
    return std::make_unique<LateStream>(std::move(stream), node);
  };
  expect_bug_at(expect(with_streams(0, wrap), R"("batch": "all", "devices": "cpu")", "streams"),
                node);
}

TEST_P(PlantedInPlan, Kind15WaitIsMissing) {
  const auto wrap = [late = one_call_in_twenty(GetParam())](std::unique_ptr<Stream> stream) {
    return std::make_unique<LossyStream>(std::move(stream), 2 * kResidualBytes, late);
  };
  const Explanation found =
      expect(with_streams(1, wrap),
             R"("batch": 2, "devices": ["default", "cpu/cpu"], "streams": "off")", "devices");
  EXPECT_EQ(name_of(found.verdict), "race") << text_;
  EXPECT_EQ(found.first.value_or(NodeReport{}).location.layer, 2) << text_;
}

TEST_P(PlantedInPlan, Kind16ReplayHasOldArguments) {
  const std::array<std::pair<std::string, size_t>, 3> arguments = {
      {{fmt::format("blk.{}.attention", layer_), Attention::kPositions},
       {"rope_table", 0},
       {"token_embd", 1}}};
  const auto& argument = arguments.at(GetParam() / 2);
  const auto wrap = [&](std::unique_ptr<Stream> stream) {
    return std::make_unique<StaleGraphStream>(std::move(stream), argument.first, argument.second);
  };
  // Whether or not a setup without the switch ran beside it.
  const char* axes = GetParam() % 2 == 0
                         ? R"("devices": "cpu", "batch": 1, "cuda-graphs": ["off", "on"])"
                         : R"("devices": "cpu", "batch": [1, "all"])";
  expect_bug_at(expect(with_streams(0, wrap), axes, "cuda-graphs"), argument.first);
}

TEST_P(PlantedInPlan, Kind17FusionHasTheWrongEpsilon) {
  const std::string node = fmt::format("blk.{}.ffn_norm_scale", layer_);
  const char* axes = GetParam() % 2 == 0 ? R"("batch": [1, 5])" : R"("batch": 8)";
  expect_bug_at(expect(with_fused_fault(node, use_other_epsilon), axes, "fusion"), node);
}

TEST_P(PlantedInPlan, Kind17FusionWritesOverItsInput) {
  const std::string node = fmt::format("blk.{}.attn_norm_scale", layer_);
  const Explanation found = expect(with_fused_fault(node, overwrite_input),
                                   R"("batch": 3, "fusion": ["off", "on"])", "fusion");
  expect_bug_at(found, fmt::format("blk.{}.attn_residual", layer_));
  ASSERT_EQ(found.axes.size(), 1);
  EXPECT_TRUE(found.axes[0].axis == "fusion" && found.axes[0].matters);
}

INSTANTIATE_TEST_SUITE_P(Seeds, PlantedInPlan, testing::Range(0, kSeeds));

}  // namespace
}  // namespace lockstep::planted
