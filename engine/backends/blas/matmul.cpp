// Dequantises a panel of rows, unless the whole weight is kept so, and multiplies it by all the
// tokens in one call.
#include "engine/backends/blas/kernels.h"
#include "engine/backends/cpu/device.h"
#include "engine/backends/cpu/isa.h"
#include "engine/backends/cpu/packing.h"

namespace lockstep::blas {
namespace {

int64_t panel_rows(const TensorView& weight) {
  return library_panel_rows(weight.shape, int64_t{1} << 20);
}

Matrix panel_of(const Context& context, const KernelCall& call, int64_t first, int64_t count) {
  const TensorView& weight = call.inputs[0];
  const int64_t width = weight.shape.width();
  if (!weight.packed) {
    return rows_of(weight, first, count);
  }
  if (call.dequantised != nullptr) {
    return {reinterpret_cast<float*>(call.dequantised) + first * width, count, width, width};
  }
  const Matrix panel{reinterpret_cast<float*>(call.scratch), count, width, width};
  dequantise(context, call, weight, first, count, panel.data);
  return panel;
}

void run(const Context& context, const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  const Matrix x = rows_of(call.inputs[1], 0, call.tokens);
  context.library->use_threads(context.threads);
  for (int64_t first = 0; first < weight.shape[0]; first += panel_rows(weight)) {
    const int64_t count = min64(panel_rows(weight), weight.shape[0] - first);
    multiply(context, call, {.first_column = first}, x, panel_of(context, call, first, count), true,
             rows_of(call.output.slice(1, first, count), 0, call.tokens));
  }
}

bool accepts(const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  return (weight.packed || is_library_matrix(weight)) && is_library_matrix(call.inputs[1]) &&
         is_library_matrix(call.output);
}

int64_t scratch(const KernelCall& call) {
  return dequantised_bytes(call.inputs[0], panel_rows(call.inputs[0]));
}

Dequantiser dequantiser(const Context& context) {
  return {"f32",
          [](const TensorView& weight) { return dequantised_bytes(weight, weight.shape[0]); },
          [context](const KernelCall& call) {
            dequantise(context, call, call.inputs[0], 0, call.inputs[0].shape[0],
                       reinterpret_cast<float*>(call.dequantised));
          }};
}

}  // namespace

int64_t dequantised_bytes(const TensorView& weight, int64_t rows) {
  return weight.packed ? bytes_of(DType::kF32, round_up(rows, cpu::kLanes) * weight.shape.width())
                       : 0;
}

void dequantise(const Context& context, const KernelCall& call, const TensorView& weight,
                int64_t first, int64_t count, float* values) {
  const int64_t width = weight.shape.width();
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
}

Kernel matmul_kernel(const Context& context) {
  return {.name = "blas.matmul",
          .op = Matmul::kName,
          .run = [context](const KernelCall& call) { run(context, call); },
          .accepts = accepts,
          .scratch = scratch,
          .guarantee = Guarantee::kBounded,
          .dequantiser = dequantiser(context)};
}

}  // namespace lockstep::blas
