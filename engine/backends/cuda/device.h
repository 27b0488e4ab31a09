// The GPU as a device. Every CUDA call goes through check().
#pragma once

#include <memory>

#include <cuda_runtime_api.h>

#include "engine/runtime/backend.h"

namespace lockstep::cuda {

/// Throws an error that names `action`: Unavailable for lack of memory, and otherwise a failure.
void check(cudaError_t status, const char* action);

/// The visible ones.
int card_count();

/// As Backend::open_device. Throws Unavailable, with the reason, for a card that we cannot use.
std::shared_ptr<Device> gpu_device(int ordinal, int copy);

/// The first card's name, its compute capability, and the versions of the driver and the runtime.
const Facts& gpu_facts();

/// The stream of a call on a GPU, whose card it makes current.
cudaStream_t stream_of(const KernelCall& call);

}  // namespace lockstep::cuda
