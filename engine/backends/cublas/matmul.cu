// Dequantises a panel of rows, unless the whole weight is kept so, and multiplies it by all the
// tokens in one call.
#include "engine/backends/cublas/operands.cuh"
#include "engine/backends/cuda/kernels/matrix.cuh"

namespace lockstep::cublas {
namespace {

int64_t panel_rows(const TensorView& weight) {
  return library_panel_rows(weight.shape, int64_t{1} << 26);
}

bool needs_no_copy(const TensorView& view, Downcast precision) {
  return view.dtype == operand_type(precision) && precision != Downcast::kTf32 &&
         is_library_matrix(view);
}

template <typename Stored>
void convert(const KernelCall& call, const cuda::View& source, int64_t first,
             const Operand& operand, Tag<Stored> /*type*/) {
  cuda::for_each_element(
      call, operand.matrix.rows, source.width, [=] __device__(int64_t row, cuda::Columns columns) {
        columns.map([&](int64_t i) { return cuda::matrix_value<Stored>(source, first + row, i); },
                    [&](int64_t i, float value) { operand.store(row, i, value); });
      });
}

/// Some rows of a view as the library takes them: where they lie, or copied into `layout`.
Matrix prepare(const KernelCall& call, const TensorView& view, int64_t first, int64_t rows,
               Downcast precision, OperandLayout& layout) {
  if (needs_no_copy(view, precision)) {
    return matrix_at(view, first, rows);
  }
  const Operand operand = layout.add(precision, 1, rows, view.shape.width());
  cuda::with_matrix_type(view.dtype,
                         [&](auto type) { convert(call, cuda::View(view), first, operand, type); });
  return operand.matrix;
}

Matrix panel_of(const KernelCall& call, int64_t first, int64_t rows, Downcast precision,
                OperandLayout layout) {
  const TensorView& weight = call.inputs[0];
  if (call.dequantised == nullptr) {
    return prepare(call, weight, first, rows, precision, layout);
  }
  Matrix panel =
      OperandLayout(call.dequantised, 0).add(precision, 1, rows, weight.shape.width()).matrix;
  panel.data = call.dequantised + bytes_of(panel.dtype, first * panel.stride);
  return panel;
}

Dequantiser dequantiser(Downcast precision) {
  const auto bytes = [precision](const TensorView& weight) {
    OperandLayout layout(nullptr, 0);
    layout.add(precision, 1, needs_no_copy(weight, precision) ? 0 : weight.shape[0],
               weight.shape.width());
    return layout.bytes();
  };
  const auto fill = [precision](const KernelCall& call) {
    OperandLayout layout(call.dequantised, 0);
    prepare(call, call.inputs[0], 0, call.inputs[0].shape[0], precision, layout);
  };
  return {precision == Downcast::kTf32 ? "tf32" : std::string(name_of(operand_type(precision))),
          bytes, fill};
}

void run(const KernelCall& call, Downcast precision) {
  const TensorView& weight = call.inputs[0];
  OperandLayout layout(call.scratch);
  const Matrix x = prepare(call, call.inputs[1], 0, call.tokens, precision, layout);
  for (int64_t first = 0; first < weight.shape[0]; first += panel_rows(weight)) {
    const int64_t rows = min64(panel_rows(weight), weight.shape[0] - first);
    multiply(call, {.first_column = first},
             {.a = x,
              .b = panel_of(call, first, rows, precision, layout),
              .transpose_b = true,
              .c = matrix_at(call.output.slice(1, first, rows), 0, call.tokens),
              .precision = precision});
  }
}

int64_t scratch_bytes(const KernelCall& call, Downcast precision) {
  const TensorView& weight = call.inputs[0];
  OperandLayout layout(nullptr);
  layout.add(precision, 1, needs_no_copy(call.inputs[1], precision) ? 0 : call.tokens,
             weight.shape.width());
  layout.add(precision, 1, needs_no_copy(weight, precision) ? 0 : panel_rows(weight),
             weight.shape.width());
  return layout.bytes();
}

}  // namespace

Kernel matmul_kernel(Downcast precision) {
  return {.name = "cublas.matmul",
          .op = Matmul::kName,
          .run = [precision](const KernelCall& call) { run(call, precision); },
          .accepts = [](const KernelCall& call) { return is_library_matrix(call.output); },
          .scratch = [precision](const KernelCall& call) { return scratch_bytes(call, precision); },
          .guarantee = Guarantee::kBounded,
          .downcast = precision,
          .dequantiser = dequantiser(precision)};
}

}  // namespace lockstep::cublas
