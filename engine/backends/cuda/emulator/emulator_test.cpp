// The emulator shows the faults that it is there to show.
#include <cmath>

#include <gtest/gtest.h>

#include "engine/backends/cuda/kernels/instructions.cuh"

namespace lockstep::emulator {
namespace {

constexpr unsigned kThreads = 2 * kLanes;

void run(Order order, const std::function<void()>& kernel) {
  run_grid({.gridDim = 1, .blockDim = kThreads, .dynamicSmemBytes = kThreads * sizeof(float)},
           order, [&] {
             wait_for_prior_kernels();
             kernel();
           });
}

TEST(Emulator, AMissingBarrierShowsInOneOfTheOrders) {
  const auto passed_on = [](Order order, bool barrier) {
    float seen = 0;
    run(order, [&] {
      auto* shared = cuda::shared_memory<float>();
      shared[threadIdx.x] = 7;
      barrier ? __syncthreads() : __syncwarp();
      seen = threadIdx.x == kThreads - 1 ? shared[0] : seen;
    });
    return seen;
  };
  EXPECT_EQ(passed_on(Order::kBackwards, true), 7);
  EXPECT_EQ(passed_on(Order::kForwards, false), 7);
  EXPECT_TRUE(std::isnan(passed_on(Order::kBackwards, false)));
}

TEST(Emulator, ACopyArrivesOnlyWhenItIsAwaited) {
  const float4 source{1, 2, 3, 4};
  run(Order::kForwards, [&] {
    if (auto* shared = cuda::shared_memory<float4>(); threadIdx.x == 0) {
      cp_async(shared, &source, 2 * sizeof(float));
      cp_async_commit();
      cp_async_wait(1);
      EXPECT_TRUE(std::isnan(shared->y));
      cp_async_wait(0);
      EXPECT_EQ(shared->y, 2);
      EXPECT_EQ(shared->z, 0);
    }
  });
}

TEST(Emulator, LanesMeetByTheirMask) {
  run(Order::kBackwards, [] {
    const auto own = static_cast<int>(lane());
    const unsigned odd = __ballot_sync(~0U, own % 2 == 1);
    EXPECT_EQ(odd, 0xAAAAAAAAU);
    EXPECT_EQ(__reduce_add_sync(own % 2 == 1 ? odd : ~odd, own), own % 2 == 1 ? 256 : 240);
    EXPECT_EQ(__shfl_up_sync(~0U, own, 3), own < 3 ? own : own - 3);
  });
}

TEST(EmulatorDeathTest, StopsAKernelThatBreaksARule) {
  const auto one_thread = [](const std::function<void()>& step) {
    run(Order::kForwards, [&] { threadIdx.x == 0 ? step() : void(); });
  };
  EXPECT_DEATH(one_thread(__syncthreads), "barrier that others have skipped");
  EXPECT_DEATH(one_thread([] { __syncwarp(); }), "never come");
  EXPECT_DEATH(one_thread([] { cuda::shared_memory<volatile float>()[kThreads] = 0; }), "");
  EXPECT_DEATH(run_grid({}, Order::kForwards, [] {}), "never awaited");
}

}  // namespace
}  // namespace lockstep::emulator
