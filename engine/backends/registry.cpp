#include "engine/backends/registry.h"

#include "engine/backends/blas/backend.h"
#include "engine/backends/cpu/backend.h"

namespace lockstep {

BackendRegistry standard_backends() {
  BackendRegistry registry;
  registry.add({"cpu", cpu::make_backend});
  registry.add({"blas", blas::make_backend});
  return registry;
}

}  // namespace lockstep
