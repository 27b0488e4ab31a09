// Runs a kernel's threads on one of the host's. Each has a stack, and runs alone until it meets its
// warp or its block. So a missing barrier shows in one of the two orders, and always in the same
// way.
#pragma once

#include <array>
#include <cstddef>
#include <functional>

#include <cuda_runtime_api.h>

// Of the thread that is running.
extern thread_local dim3 threadIdx;
extern thread_local dim3 blockIdx;
extern thread_local dim3 blockDim;
extern thread_local dim3 gridDim;

namespace lockstep::emulator {

inline constexpr unsigned kLanes = 32;

/// Backwards, blocks, warps and lanes run from the last, and few blocks share all the tasks.
enum class Order { kForwards, kBackwards };

/// Aborts with the reason if the kernel breaks a rule of the GPU's that is checked here.
void run_grid(const cudaLaunchConfig_t& launch, Order order, const std::function<void()>& kernel);

// For the thread that is running.

unsigned lane();
void meet_block();

/// What a lane brings to a meeting.
using Offer = std::array<std::byte, 24>;
/// Waits for the lanes of `mask`, and gives all offers, until the warp's next meeting.
const std::array<Offer, kLanes>& meet_warp(unsigned mask, const Offer& offer);

/// Starts as NaN in each block, and ends at a page that faults.
std::byte* dynamic_shared_memory();

/// The 16 bytes are NaN from now until the copy is awaited.
void cp_async(void* shared, const void* source, int bytes);
void cp_async_commit();
void cp_async_wait(size_t pending);

/// Every thread must do this, or its kernel could end before an earlier one.
void wait_for_prior_kernels();

}  // namespace lockstep::emulator
