// Devices and streams run at once, and wait for each other where they must.
#include <atomic>
#include <chrono>
#include <thread>

#include "engine/inference/testing.h"
#include "engine/models/open.h"
#include "engine/runtime/forwarding.h"

namespace lockstep {
namespace {

/// Each part of a product waits until the other has begun, which it never would if they took turns.
TEST(RowSplit, RunsOnAllDevicesAtOnce) {
  std::atomic<int64_t> begun = 0;
  std::atomic<int64_t> alone = 0;
  BackendRegistry registry = standard_backends();
  registry.add({"cpu", [&, make = registry.find("cpu").make](const RuntimeOptions& options) {
                  Backend backend = make(options);
                  for (Kernel& kernel : backend.kernels) {
                    kernel.run = [&, real = kernel.run](const KernelCall& call) {
                      const bool part = std::holds_alternative<Matmul>(*call.op);
                      const int64_t wanted = part ? begun++ / 2 * 2 + 2 : 0;
                      for (int waited = 0; begun < wanted && alone == 0; ++waited) {
                        alone += waited == 20'000 ? 1 : 0;
                        std::this_thread::sleep_for(std::chrono::milliseconds(1));
                      }
                      real(call);
                    };
                  }
                  return backend;
                }});
  Model model(open_model("synth:tiny"));
  Runtime runtime(registry, {.devices = "cpu/cpu", .split_mode = "row"});
  Session(model, runtime, kLimits).evaluate(std::vector<BatchToken>(3));
  EXPECT_EQ(begun, 2 * (3 * 7 + 1));
  EXPECT_EQ(alone, 0);
}

/// One stream dawdles before all that it does. A wait that the plan lacks then shows for certain.
class SlowStream final : public ForwardingStream {
 public:
  using ForwardingStream::ForwardingStream;

  void run(const Kernel& kernel, const KernelCall& call) override {
    dawdle();
    ForwardingStream::run(kernel, call);
  }
  void copy(const RowCopy& rows) override {
    dawdle();
    ForwardingStream::copy(rows);
  }

 private:
  void dawdle() { ForwardingStream::run(pause_, {}); }

  Kernel pause_{.run = [](const KernelCall&) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }};
};

TEST(Waits, HoldWhicheverStreamIsSlow) {
  Model model(open_model("synth:tiny", DType::kQ8_0));
  const std::vector<uint64_t> expected = digests_with(model, {});
  for (const char* mode : {"layer", "row"}) {
    for (int slow = 0; slow < (mode == std::string("row") ? 2 : 6); ++slow) {
      int made = 0;
      const auto wrap = [&](std::unique_ptr<Stream> stream) -> std::unique_ptr<Stream> {
        return made++ == slow ? std::make_unique<SlowStream>(std::move(stream)) : std::move(stream);
      };
      BackendRegistry registry;
      registry.add(
          {"cpu", with_wrapped_devices(standard_backends().find("cpu").make,
                                       [&](const std::shared_ptr<Device>& device, int /*copy*/) {
                                         return std::make_shared<ForwardingDevice>(device, wrap);
                                       })});
      Model own(open_model("synth:tiny", DType::kQ8_0));
      EXPECT_EQ(
          digests_with(own, {.threads = 1, .devices = "cpu/cpu", .split_mode = mode}, registry),
          expected);
      EXPECT_GT(made, slow);
    }
  }
}

}  // namespace
}  // namespace lockstep
