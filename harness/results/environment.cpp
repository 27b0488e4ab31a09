#include "harness/results/environment.h"

#include "engine/backends/cpu/isa.h"
#include "engine/base/machine.h"
#include "engine/ops/orders.h"
#include "harness/support/home.h"
#include "harness/support/stamps.h"

namespace lockstep {

Environment Environment::here() {
#if defined(__clang__)
  const char* compiler = __VERSION__;
#else
  const char* compiler = "GCC " __VERSION__;
#endif
  return {.lockstep = std::string(version()),
          .build = build_digest(),
          .numerics = kNumericsVersion,
          .compiler = compiler,
          .system = system_name(),
          .processor = processor_name(),
          .cores = available_cores(),
          .isas = cpu::supported_isas()};
}

}  // namespace lockstep
