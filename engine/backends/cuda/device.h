// The GPU as a device. Every CUDA call goes through check().
#pragma once

#include <memory>

#include <cuda_runtime_api.h>

#include "engine/runtime/backend.h"

namespace lockstep::cuda {

/// Throws an error that names `action`: Unavailable for lack of memory, and otherwise a failure.
void check(cudaError_t status, const char* action);

/// The first visible GPU. Throws Unavailable, with the reason, if there is none that we can use.
std::shared_ptr<Device> gpu_device();

/// Its name, its compute capability, and the versions of the driver and the runtime.
const Facts& gpu_facts();

/// The stream of a call on the GPU.
cudaStream_t stream_of(const KernelCall& call);

}  // namespace lockstep::cuda
