#include "engine/backends/blas/backend.h"

#include <utility>

#include "engine/backends/blas/kernels.h"
#include "engine/backends/cpu/backend.h"
#include "engine/backends/cpu/isa.h"
#include "engine/backends/cpu/kernels/expert_matmul.h"
#include "engine/base/machine.h"

namespace lockstep::blas {

Backend make_backend(const RuntimeOptions& options) {
  const Library& library = Library::open(options.blas_library, options.blas_core);
  const std::vector<const cpu::Routines*> routines = cpu::routines_up_to(options.isa);
  const Context context{&library, options.threads, routines.empty() ? nullptr : routines.front()};

  Backend backend = cpu::make_backend(options);
  backend.exact_sibling = std::exchange(backend.name, "blas");
  backend.guarantee = Guarantee::kBounded;
  backend.kernels.insert(backend.kernels.begin(),
                         {matmul_kernel(context), cpu::by_expert(matmul_kernel(context)),
                          attention_kernel(context), out_prod_kernel(context)});
  backend.environment = library.facts();
  backend.environment["hardware"] = processor_name();
  backend.settings["blas-library"] = options.blas_library;
  backend.settings["blas-core"] = options.blas_core;
  backend.settings["dequant-cache"] = std::to_string(options.dequant_cache);

  const int threads = library.use_threads(options.threads);
  backend.state["library threads"] = threads > 0 ? std::to_string(threads) : "not controlled";
  return backend;
}

bool calls_library(std::string_view op) {
  return op == Matmul::kName || op == ExpertMatmul::kName || op == Attention::kName ||
         op == OutProd::kName;
}

}  // namespace lockstep::blas
