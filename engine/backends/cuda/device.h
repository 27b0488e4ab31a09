// The GPU as a device. Every CUDA call goes through check().
#pragma once

#include <memory>

#include <cuda_runtime_api.h>

#include "engine/runtime/backend.h"

namespace lockstep::cuda {

/// Throws an error that names `action`: Unavailable for lack of memory, and otherwise a failure.
void check(cudaError_t status, const char* action);

/// The visible ones.
int gpu_count();

/// As Backend::open_device. Throws Unavailable, with the reason, for a GPU that we cannot use.
std::shared_ptr<Device> gpu_device(int ordinal, int copy);

/// The first GPU's name, its compute capability, and the versions of the driver and the runtime.
const Facts& gpu_facts();

/// A call's CUDA stream. This also makes the stream's GPU the current one.
cudaStream_t stream_of(const KernelCall& call);

}  // namespace lockstep::cuda
