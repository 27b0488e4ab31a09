#include "engine/backends/registry.h"

#include "engine/backends/blas/backend.h"
#include "engine/backends/cpu/backend.h"
#include "engine/backends/cpu/device.h"
#include "engine/backends/cublas/backend.h"
#include "engine/backends/cuda/backend.h"

namespace lockstep {

BackendRegistry standard_backends() {
  BackendRegistry registry;
  registry.add({"cpu", cpu::make_backend});
  registry.add({"blas", blas::make_backend});
  [[maybe_unused]] const auto absent = [](const RuntimeOptions&) -> Backend {
    throw Unavailable("this program was built without CUDA");
  };
#ifdef LOCKSTEP_CUDA
  registry.add({"cuda", cuda::make_backend});
#else
  registry.add({"cuda", absent, false});
#endif
#ifdef LOCKSTEP_CUBLAS
  registry.add({"cublas", cublas::make_backend});
#else
  registry.add({"cublas", absent, false});
#endif
  return registry;
}

Device& host_device() {
  return *cpu::host_device();
}

}  // namespace lockstep
