// One call for each matrix of the output, with all its terms. A packed weight is first decoded
// whole.
#include "engine/backends/blas/kernels.h"
#include "engine/backends/outer_call.h"

namespace lockstep::blas {
namespace {

Matrix whole(const TensorView& matrix) {
  return rows_of(matrix, 0, matrix.shape[0]);
}

void run(const Context& context, const KernelCall& call) {
  const OuterCall outer(call);
  context.library->use_threads(context.threads);
  for (int64_t index = 0; index < outer.matrices(); ++index) {
    TensorView second = outer.matrix(outer.second, index);
    if (second.packed) {
      dequantise(context, call, second, 0, second.shape[0], reinterpret_cast<float*>(call.scratch));
      second = TensorView::contiguous({DType::kF32, second.shape}, call.scratch);
    }
    context.library->multiply(whole(outer.matrix(outer.first, index)), !outer.op.first_transposed,
                              whole(second), outer.op.second_transposed,
                              whole(outer.matrix(outer.output, index)));
  }
}

bool accepts(const KernelCall& call) {
  return holds_library_matrices(call.inputs[0]) && holds_library_matrices(call.output) &&
         (call.inputs[1].packed || holds_library_matrices(call.inputs[1]));
}

int64_t scratch(const KernelCall& call) {
  return dequantised_bytes(call.inputs[1], call.inputs[1].shape[0]);
}

}  // namespace

Kernel out_prod_kernel(const Context& context) {
  return {.name = "blas.out_prod",
          .op = OutProd::kName,
          .run = [context](const KernelCall& call) { run(context, call); },
          .accepts = accepts,
          .scratch = scratch,
          .guarantee = Guarantee::kBounded};
}

}  // namespace lockstep::blas
