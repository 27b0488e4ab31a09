#include "engine/backends/cublas/backend.h"

#include <utility>

#include "engine/backends/cublas/kernels.h"
#include "engine/backends/cuda/backend.h"

namespace lockstep::cublas {

Backend make_backend(const RuntimeOptions& options) {
  const Downcast precision = parse_precision(options.precision);
  Backend backend = cuda::make_backend(options);
  backend.exact_sibling = std::exchange(backend.name, "cublas");
  backend.host_sibling = "blas";
  backend.guarantee = Guarantee::kBounded;
  backend.kernels.insert(backend.kernels.begin(),
                         {matmul_kernel(precision), expert_matmul_kernel(precision),
                          attention_kernel(precision), out_prod_kernel(precision)});
  backend.environment = library_facts();
  backend.settings["precision"] = options.precision;
  backend.settings["dequant-cache"] = std::to_string(options.dequant_cache);
  return backend;
}

}  // namespace lockstep::cublas
