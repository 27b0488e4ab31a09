// The properties of a GPU that kernels choose their tiles by. No result depends on them.
#pragma once

#include "engine/backends/cuda/device.h"

namespace lockstep::cuda {

struct GpuProperties {
  int64_t sm_count;
  size_t shared_bytes;    ///< The most that a thread block can have.
  bool dependent_launch;  ///< Whether programmatic dependent launch is available.
};

/// The GPU must be the current one.
GpuProperties query_gpu_properties(int ordinal);

/// The GPU of a call's stream.
const GpuProperties& gpu_of(const KernelCall& call);

/// Whether this program holds code that the current GPU can run.
cudaError_t probe_kernels();

}  // namespace lockstep::cuda
