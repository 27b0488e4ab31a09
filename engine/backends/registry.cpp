#include "engine/backends/registry.h"

#include "engine/backends/blas/backend.h"
#include "engine/backends/cpu/backend.h"
#include "engine/backends/cublas/backend.h"
#include "engine/backends/cuda/backend.h"

namespace lockstep {

BackendRegistry standard_backends() {
  BackendRegistry registry;
  registry.add({"cpu", cpu::make_backend});
  registry.add({"blas", blas::make_backend});
#ifdef LOCKSTEP_CUDA
  registry.add({"cuda", cuda::make_backend});
  registry.add({"cublas", cublas::make_backend});
#else
  const auto absent = [](const RuntimeOptions&) -> Backend {
    throw Unavailable("this program was built without CUDA");
  };
  registry.add({"cuda", absent, false});
  registry.add({"cublas", absent, false});
#endif
  return registry;
}

}  // namespace lockstep
