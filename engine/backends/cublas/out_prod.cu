// Operands that the library cannot take as they lie are first copied whole. A call then covers one
// matrix of each group along the second outer axis, whose operands so lie at even steps.
#include "engine/backends/cublas/operands.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/backends/outer_call.h"

namespace lockstep::cublas {
namespace {

bool needs_copy(const TensorView& view, Downcast precision) {
  return view.dtype != operand_type(precision) || precision == Downcast::kTf32 ||
         !holds_library_matrices(view);
}

template <typename Element>
void convert(const KernelCall& call, const TensorView& view, const Operand& operand,
             Tag<Element> /*type*/) {
  const cuda::View source(view);
  cuda::for_each_element(
      call, view.shape.rows(), source.width, [=] __device__(int64_t row, cuda::Columns columns) {
        const auto line = source.row<const Element>(row);
        columns.map([&](int64_t i) { return widen(line[i]); },
                    [&](int64_t i, float value) { operand.store(row, i, value); });
      });
}

/// A view of four axes as the library takes it. With null memory in `layout`, nothing is copied.
TensorView prepare(const KernelCall& call, const TensorView& view, Downcast precision,
                   OperandLayout& layout) {
  if (!needs_copy(view, precision)) {
    return view;
  }
  const Shape& shape = view.shape;
  const Operand operand = layout.add(precision, shape[0] * shape[1], shape[2], shape[3]);
  if (operand.matrix.data != nullptr) {
    cuda::with_float_type(view.dtype, [&](auto type) { convert(call, view, operand, type); });
  }
  const Shape padded = {shape[0], shape[1], shape[2], operand.matrix.stride};
  return TensorView::contiguous({operand.matrix.dtype, padded}, operand.matrix.data)
      .slice(3, 0, shape[3]);
}

void run(KernelCall call, Downcast precision) {
  call.gemm_observer = nullptr;
  const OuterCall outer(call);
  OperandLayout layout(call.scratch);
  const TensorView first = prepare(call, outer.first, precision, layout);
  const TensorView second = prepare(call, outer.second, precision, layout);
  const int64_t group = outer.group(1);
  for (int64_t step = 0; step < outer.output.shape[0] * group; ++step) {
    const int64_t index = step / group * outer.output.shape[1] + step % group;
    const auto every = [&](int64_t step, const TensorView& all) {
      Matrix matrices = matrix_at(outer.matrix(all, index), 0, all.shape[2]);
      matrices.batch_stride = step * all.strides[1] / info(all.dtype).block_bytes;
      return matrices;
    };
    multiply(call, {},
             {.a = every(group, first),
              .b = every(1, second),
              .transpose_b = outer.op.second_transposed,
              .c = every(group, outer.output),
              .batches = second.shape[1],
              .precision = precision,
              .transpose_a = !outer.op.first_transposed});
  }
}

int64_t scratch_bytes(const KernelCall& call, Downcast precision) {
  const OuterCall outer(call);
  OperandLayout layout(nullptr);
  prepare(call, outer.first, precision, layout);
  prepare(call, outer.second, precision, layout);
  return layout.bytes();
}

}  // namespace

Kernel out_prod_kernel(Downcast precision) {
  return {.name = "cublas.out_prod",
          .op = OutProd::kName,
          .run = [precision](const KernelCall& call) { run(call, precision); },
          .accepts = [](const KernelCall& call) { return holds_library_matrices(call.output); },
          .scratch = [precision](const KernelCall& call) { return scratch_bytes(call, precision); },
          .guarantee = Guarantee::kBounded,
          .downcast = precision};
}

}  // namespace lockstep::cublas
