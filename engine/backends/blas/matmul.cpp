// Dequantises a panel of rows, and multiplies it by all the tokens in one call.
#include "engine/backends/blas/kernels.h"
#include "engine/backends/cpu/device.h"
#include "engine/backends/cpu/isa.h"
#include "engine/backends/cpu/packing.h"

namespace lockstep::blas {
namespace {

int64_t panel_rows(const TensorView& weight) {
  return library_panel_rows(weight.shape, int64_t{1} << 20);
}

Matrix dequantise(const Context& context, const KernelCall& call, int64_t first, int64_t count) {
  const TensorView& weight = call.inputs[0];
  const int64_t width = weight.shape.width();
  auto* values = reinterpret_cast<float*>(call.scratch);
  cpu::pool_of(call).for_each(ceil_div(count, cpu::kLanes), [&](int64_t task, int /*worker*/) {
    const int64_t row = task * cpu::kLanes;
    if (context.routines != nullptr) {
      const std::byte* panel = weight.data + (first + row) / cpu::kLanes * cpu::panel_bytes(weight);
      cpu::weight_routines(*context.routines, weight.dtype)
          .unpack(panel, width, values + row * width);
      return;
    }
    for (int64_t r = row; r < row + cpu::kLanes; ++r) {
      cpu::decode_columns(weight, first + r, 0, width, values + r * width);
    }
  });
  return {values, count, width, width};
}

void run(const Context& context, const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  const Matrix x = rows_of(call.inputs[1], 0, call.tokens);
  context.library->use_threads(context.threads);
  for (int64_t first = 0; first < weight.shape[0]; first += panel_rows(weight)) {
    const int64_t count = smaller(panel_rows(weight), weight.shape[0] - first);
    const Matrix panel =
        weight.packed ? dequantise(context, call, first, count) : rows_of(weight, first, count);
    multiply(context, call, {.first_column = first}, x, panel, true,
             rows_of(call.output.slice(1, first, count), 0, call.tokens));
  }
}

bool accepts(const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  return (weight.packed || is_library_matrix(weight)) && is_library_matrix(call.inputs[1]) &&
         is_library_matrix(call.output);
}

int64_t scratch(const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  const int64_t rows = weight.packed ? round_up(panel_rows(weight), cpu::kLanes) : 0;
  return rows * weight.shape.width() * int64_t{sizeof(float)};
}

}  // namespace

Kernel matmul_kernel(const Context& context) {
  return {.name = "blas.matmul",
          .op = Matmul::kName,
          .run = [context](const KernelCall& call) { run(context, call); },
          .accepts = accepts,
          .scratch = scratch,
          .promise = Promise::kBounded};
}

}  // namespace lockstep::blas
