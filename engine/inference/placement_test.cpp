// Placement and scheduling, on CPU devices everywhere and on the GPU where there is one.
#include <atomic>

#include <gmock/gmock.h>
#include <malloc.h>

#include "engine/base/machine.h"
#include "engine/inference/testing.h"
#include "engine/models/open.h"
#include "engine/runtime/footprint.h"
#include "engine/runtime/forwarding.h"

namespace lockstep {
namespace {

std::string describe(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes()) {
    text += fmt::format("{} {} {} {}/{}", node.name(), name_of(node.op),
                        static_cast<int>(node.output), node.depth.layer, node.depth.layers);
    for (const ValueId input : node.inputs) {
      const Value& value = graph.value(input);
      text += fmt::format(" {}{}+{}", value.name, value.type.to_string(), value.offset);
    }
  }
  return text;
}

/// What a session asked of its devices.
struct Ledger {
  std::atomic<int64_t> allocations = 0;
  std::atomic<int64_t> cache_bytes = 0;
  std::atomic<int64_t> copies = 0;
  std::atomic<int64_t> kernels = 0;
  std::atomic<int64_t> graphs = 0;
};

class CountingStream final : public ForwardingStream {
 public:
  CountingStream(std::unique_ptr<Stream> inner, Ledger& ledger)
      : ForwardingStream(std::move(inner)), ledger_(ledger) {}

  void run(const Kernel& kernel, const KernelCall& call) override {
    ++ledger_.kernels;
    ForwardingStream::run(kernel, call);
  }
  void copy(const RowCopy& rows) override {
    ++ledger_.copies;
    ForwardingStream::copy(rows);
  }
  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& submit) override {
    ++ledger_.graphs;
    return ForwardingStream::capture(submit);
  }

 private:
  Ledger& ledger_;
};

class CountingDevice final : public ForwardingDevice {
 public:
  CountingDevice(std::shared_ptr<Device> inner, Ledger& ledger)
      : ForwardingDevice(std::move(inner),
                         [&ledger](std::unique_ptr<Stream> stream) {
                           return std::make_unique<CountingStream>(std::move(stream), ledger);
                         }),
        ledger_(ledger) {}

  Buffer allocate(int64_t bytes, std::string_view purpose) override {
    ++ledger_.allocations;
    ledger_.cache_bytes += purpose == "the dequant-cache" ? bytes : 0;
    return ForwardingDevice::allocate(bytes, purpose);
  }

 private:
  Ledger& ledger_;
};

struct Kind {
  const char* name;
  const char* backend;
  const char* library;
  const char* one;
  const char* two;
};

std::vector<Kind> kinds_here() {
  std::vector<Kind> kinds = {{"Cpu", "cpu", "blas", "cpu", "cpu/cpu"}};
  try {
    const Runtime runtime(standard_backends(), {.backend = "cublas"});
    kinds.push_back({"Gpu", "cuda", "cublas", "cuda:0", "cuda:0/cuda:0"});
  } catch (const Unavailable&) {
    return kinds;  // ci/gpu insists on the other half.
  }
  return kinds;
}

class Devices : public testing::TestWithParam<Kind> {
 protected:
  static RuntimeOptions on(const char* devices, RuntimeOptions options = {}) {
    options.backend = GetParam().backend;
    options.devices = devices;
    options.threads = 1;
    return options;
  }

  /// With "host", which is `cpu` and never leaves the host, and with every device counted.
  BackendRegistry counted() {
    BackendRegistry registry = standard_backends();
    registry.add({"host", [make = registry.find("cpu").make](const RuntimeOptions& options) {
                    Backend backend = make(options);
                    backend.open_device = nullptr;
                    return backend;
                  }});
    for (const char* name : {GetParam().backend, GetParam().library}) {
      registry.add(
          {name, with_wrapped_devices(registry.find(name).make,
                                      [this](const std::shared_ptr<Device>& device, int /*copy*/) {
                                        return std::make_shared<CountingDevice>(device, ledger_);
                                      })});
    }
    return registry;
  }

  Ledger ledger_;
  BackendRegistry registry_ = counted();
  Model model_{open_model("synth:tiny", DType::kQ4_0)};
};

INSTANTIATE_TEST_SUITE_P(Placement, Devices, testing::ValuesIn(kinds_here()),
                         [](const auto& kind) { return kind.param.name; });

TEST_P(Devices, EveryCombinationHasThePlainBitsAndLeavesTheGraphAlone) {
  for (const auto& [name, type] :
       {std::pair("synth:tiny", DType::kQ4_0), std::pair("synth:tiny-gpt2", DType::kF32)}) {
    Model model(open_model(name, type));
    const std::string graph = describe(model.graph());
    const auto expected = digests_with(model, {.threads = 1, .fusion = false, .reuse = false});
    math::Random random(0, name);
    for (int64_t layers = 0; layers <= model.config().layers + 1; ++layers) {
      for (unsigned switches = 0; switches < 16; ++switches) {
        const std::array splits = {"1/1", "3/1", "0/1", "1/0", "1/100"};
        const std::array places = {"", "", "ffn_up:host/ffn_down:host", "attn_residual@1:host"};
        const RuntimeOptions options =
            on(GetParam().two, {.place = places.at(random.below(4)),
                                .gpu_layers = layers,
                                .split_mode = (switches & 8U) != 0 ? "row" : "layer",
                                .tensor_split = splits.at(random.below(5)),
                                .main_gpu = static_cast<int>(random.below(2)),
                                .fusion = (switches & 1U) != 0,
                                .streams = (switches & 2U) != 0,
                                .cuda_graphs = (switches & 4U) != 0,
                                .reuse = random.below(4) != 0,
                                .poison = random.below(2) != 0});
        ASSERT_EQ(digests_with(model, options, registry_), expected)
            << name << ", " << layers << " layers, switches " << switches;
      }
    }
    EXPECT_EQ(describe(model.graph()), graph);
  }
}

TEST_P(Devices, ExpertsOnTheHostHaveThePlainBitsUnderEverySwitch) {
  Model model(open_model("synth:tiny-qwen3moe", DType::kQ4K));
  const auto expected = digests_with(model, {.threads = 1, .fusion = false, .reuse = false});
  for (int64_t layers = 0; layers <= model.config().layers; ++layers) {
    for (unsigned switches = 0; switches < 8; ++switches) {
      const RuntimeOptions options =
          on(GetParam().two, {.split_mode = (switches & 4U) != 0 ? "row" : "layer",
                              .cpu_moe_layers = layers,
                              .streams = (switches & 1U) != 0,
                              .cuda_graphs = (switches & 2U) != 0,
                              .poison = true});
      ASSERT_EQ(digests_with(model, options), expected)
          << layers << " layers, switches " << switches;
    }
  }
}

TEST_P(Devices, LeaveTheExpertsAloneOnTheHostAndRecordTheRest) {
  Model model(open_model("synth:tiny-mixtral", DType::kQ8_0));
  const int64_t expert_bytes =
      3 * model.source().tensors.at("blk.0.ffn_up_exps.weight").type.bytes();
  for (int64_t layers = 0; layers <= 2; ++layers) {
    Runtime runtime(registry_, on(GetParam().one, {.cpu_moe_layers = layers}));
    Session session(model, runtime, kLimits);
    const Footprint footprint = footprint_of(session.plan());
    EXPECT_EQ(footprint.devices.at("cpu").weights, layers * expert_bytes);
    EXPECT_EQ(footprint.devices.at("cpu").kv_cache, 0);
    EXPECT_EQ(footprint.transfers, 2 + 3 * layers);
    int64_t regions = 0;
    for (const Segment& segment : session.plan().segments) {
      regions += std::ssize(segment.regions);
    }
    EXPECT_EQ(regions, 4 - layers);  // Queries, keys and values; and the experts' gate and up.
    ledger_.graphs = 0;
    for (int step = 0; step < 5; ++step) {
      session.evaluate(std::vector<BatchToken>(1));
    }
    EXPECT_EQ(ledger_.graphs, 1 + layers);
  }
}

TEST_P(Devices, KeepWhatTheyUseAndTransferAtTheSplitPoints) {
  Runtime host(registry_, {});
  const Footprint::OnDevice whole =
      footprint_of(Session(model_, host, kLimits).plan()).devices.at("cpu");
  for (int64_t layers = 0; layers <= 3; ++layers) {
    Runtime runtime(registry_, on(GetParam().two, {.gpu_layers = layers}));
    Session session(model_, runtime, kLimits);
    const Footprint footprint = footprint_of(session.plan());
    int64_t weights = 0;
    int64_t busy = 0;
    for (const auto& [name, device] : footprint.devices) {
      weights += device.weights;
      busy += name != "cpu" ? 1 : 0;
      EXPECT_EQ(device.kv_cache, whole.kv_cache / 3 * std::ssize(device.layers));
    }
    EXPECT_EQ(weights, whole.weights);
    EXPECT_EQ(std::ssize(footprint.devices.at("cpu").layers), 3 - layers);
    EXPECT_EQ(footprint.devices.at("cpu").weights == 0, layers == 3);

    // The inputs to each device, the logits back, and at a split the residual and RoPE's table.
    const int64_t splits = busy - (layers == 3 ? 1 : 0);
    ledger_.copies = 0;
    session.evaluate(std::vector<BatchToken>(5));
    EXPECT_EQ(ledger_.copies, layers == 0 ? 0 : busy + 1 + 2 * splits);
    EXPECT_EQ(ledger_.copies, footprint.transfers);
  }
}

TEST_P(Devices, ReserveNothingForALaterShapeAndPlayWhatTheyRecorded) {
  for (const char* mode : {"layer", "row"}) {
    Runtime runtime(registry_, on(GetParam().two, {.split_mode = mode}));
    Session session(model_, runtime, kLimits);
    ASSERT_GT(ledger_.allocations.exchange(0), 0);
    for (int64_t count = 1; count <= kLimits.batch; ++count) {
      session.clear();
      session.evaluate(std::vector<BatchToken>(count));
    }
    EXPECT_EQ(ledger_.allocations, 0);
  }
  Runtime runtime(registry_, on(GetParam().one));
  Session session(model_, runtime, kLimits);
  ledger_.graphs = ledger_.kernels = 0;
  for (int step = 0; step < 150; ++step) {
    session.evaluate(std::vector<BatchToken>(1));
  }
  EXPECT_EQ(ledger_.graphs, 1);
  EXPECT_EQ(ledger_.kernels, 2 * footprint_of(session.plan()).kernel_calls);
}

TEST_P(Devices, RecordLongerBatchesUnlessTheyMixPromptsWithDecoding) {
  struct Shape {
    int tokens;
    int outputs;
    int graphs;
  };
  Runtime runtime(registry_, on(GetParam().one));
  Session session(model_, runtime, {.batch = 65, .outputs = 65, .context = 65});
  for (const auto& [tokens, outputs, graphs] :
       {Shape{8, 3, 1}, {9, 3, 0}, {9, 9, 1}, {64, 1, 1}, {64, 64, 1}, {65, 65, 0}}) {
    std::vector<BatchToken> batch(tokens);
    for (int row = 0; row < tokens; ++row) {
      batch[row].output = row < outputs;
    }
    ledger_.graphs = 0;
    for (int round = 0; round < 3; ++round) {
      session.clear();
      session.evaluate(batch);
    }
    EXPECT_EQ(ledger_.graphs, graphs) << tokens << " tokens, " << outputs << " outputs";
  }
}

TEST_P(Devices, RunOnlyQueriesKeysAndValuesAtOnce) {
  Runtime runtime(registry_, on(GetParam().one));
  const Session session(model_, runtime, kLimits);
  std::map<std::string, int> streams;
  std::vector<std::string> order;
  session.plan().for_each_node([&](const Step& step, Device& /*device*/) {
    order.push_back(step.node->name());
    if (step.stream_index > 0) {
      streams[step.node->role] = step.stream_index;
    }
  });
  EXPECT_EQ(streams,
            (std::map<std::string, int>{
                {"attn_k", 1}, {"rope_k", 1}, {"cache_k", 1}, {"attn_v", 2}, {"cache_v", 2}}));
  EXPECT_TRUE(std::ranges::equal(order, model_.graph().nodes(), {}, {}, &Node::name));
  // A layer's 20 nodes: two norms, two residuals and the gated product lose 7 between them.
  EXPECT_EQ(footprint_of(session.plan()).kernel_calls, std::ssize(order) - int64_t{3} * 7 - 1);
}

TEST_P(Devices, TheLibrarysBitsDoNotDependOnItsCacheOrItsStreams) {
  for (const DType type : {DType::kQ4_0, DType::kF16, DType::kF32}) {
    for (const char* precision : {"f32", "tf32", "f16"}) {
      Model model(open_model("synth:tiny", type));
      RuntimeOptions options = on(GetParam().one, {.precision = precision, .streams = false});
      options.backend = GetParam().library;
      const std::vector<uint64_t> expected = digests_with(model, options);
      const bool as_stored =
          options.backend == "blas" ? type == DType::kF32 : name_of(type) == precision;
      options.streams = true;
      ledger_.cache_bytes = 0;
      for (const int64_t budget : {int64_t{300} << 10, int64_t{1} << 30}) {
        options.dequant_cache = budget;
        EXPECT_EQ(digests_with(model, options, registry_), expected);
        EXPECT_LE(ledger_.cache_bytes, budget);
        EXPECT_EQ(ledger_.cache_bytes == 0, as_stored);
      }
    }
  }
}

TEST_P(Devices, TwentyModelsLeaveNothingBehind) {
  const BackendRegistry registry = standard_backends();
  const auto live_once = [&](int round) {
    Model model(open_model("synth:tiny", DType::kF16));
    RuntimeOptions options =
        on(GetParam().two, {.gpu_layers = 2, .split_mode = round % 2 == 0 ? "row" : "layer"});
    options.backend = round % 4 < 2 ? GetParam().backend : GetParam().library;
    options.dequant_cache = int64_t{1} << 30;
    Runtime runtime(registry, options);
    Session session(model, runtime, {.context = 2048, .sequences = 4});
    for (const int64_t count : {512, 1, 1, 1}) {
      session.evaluate(std::vector<BatchToken>(count));
    }
  };
  // Libraries and the driver keep what they load at their first call.
  for (int round = 0; round < 4; ++round) {
    live_once(round);
  }
  const Runtime runtime(registry, on(GetParam().one));
  Device& device = *runtime.offload().main_device();
  const auto heap = [] { return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd); };
  malloc_trim(0);
  const std::array before = {heap(), resident_memory(), device.free_bytes()};
  for (int round = 0; round < 20; ++round) {
    live_once(round);
  }
  malloc_trim(0);
  // One model holds about 10 MiB, and its smallest weight 16 KiB.
  EXPECT_LT(heap() - before[0], 20 * (16 << 10));
  EXPECT_LT(resident_memory() - before[1], 10 << 20);
  if (device.kind() == "cuda") {
    EXPECT_EQ(device.free_bytes(), before[2]);
  }
}

TEST_P(Devices, WeightsTakeTheirOwnSizeAndGiveItBack) {
  Runtime runtime(registry_, on(GetParam().one));
  Device& device = *runtime.offload().main_device();
  if (device.kind() != "cuda") {
    GTEST_SKIP() << "the host's free memory moves with other programs";
  }
  // Just over the 2 MiB to which the driver rounds an allocation.
  const TensorType type{DType::kF32, {576, 1024}};
  const TensorSource source = source_from_bytes(type, std::vector<std::byte>(type.bytes()));
  device.load_weight(source, runtime.pool());
  const int64_t before = device.free_bytes();
  std::vector<Buffer> weights(128);
  for (Buffer& weight : weights) {
    weight = device.load_weight(source, runtime.pool());
  }
  EXPECT_NEAR(before - device.free_bytes(), std::ssize(weights) * type.bytes(), 32 << 20);
  weights.clear();
  EXPECT_EQ(device.free_bytes(), before);
}

}  // namespace
}  // namespace lockstep
