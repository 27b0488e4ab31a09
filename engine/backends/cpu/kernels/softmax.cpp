#include "engine/backends/cpu/kernels/softmax.h"

#include "engine/backends/cpu/kernels/reduce.h"
#include "engine/backends/cpu/kernels/table.h"
#include "engine/math/alibi.h"
#include "engine/math/attention.h"

namespace lockstep::cpu {
namespace {

TensorView mask_of(const KernelCall& call) {
  return call.input_count > 1 ? call.inputs[1].broadcast(call.output.shape) : TensorView{};
}

void softmax_scalar(const KernelCall& call) {
  const TensorView masks = mask_of(call);
  const math::AlibiSlopes slopes(call.parameters<Softmax>().max_bias, call.output.shape);
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const auto x = call.inputs[0].row<const float>(row);
    const auto mask = masks.data != nullptr ? masks.row<const float>(row) : x;
    softmax_row(x, masks.data != nullptr ? &mask : nullptr, call.output.row<float>(row),
                call.parameters<Softmax>().scale, slopes[row]);
  });
}

void softmax_vector(const Routines& routines, const KernelCall& call) {
  const TensorView& y = call.output;
  const TensorView masks = mask_of(call);
  const math::AlibiSlopes slopes(call.parameters<Softmax>().max_bias, call.output.shape);
  for_each_row(call, y.shape, [&](int64_t row) {
    const float* mask = masks.data != nullptr ? dense_row(masks, row) : nullptr;
    routines.softmax(dense_row(call.inputs[0], row), mask, dense_row(y, row), y.shape.width(),
                     call.parameters<Softmax>().scale, slopes[row]);
  });
}

}  // namespace

void softmax_row(Row<const float> x, const Row<const float>* mask, Row<float> y, float scale,
                 float slope) {
  // Starting from a finite number keeps a hidden row clear of infinity minus infinity.
  float largest = math::kLowest;
  for (int64_t i = 0; i < y.size; ++i) {
    y[i] = math::fma(x[i], scale, mask != nullptr ? (*mask)[i] * slope : 0.0F);
    largest = math::maximum(y[i], largest);
  }
  for (int64_t i = 0; i < y.size; ++i) {
    y[i] = math::softmax_weight(y[i] - largest);
  }
  const float sum = reduce_row(y.size, [&](float lane, int64_t i) { return lane + y[i]; });
  for (int64_t i = 0; i < y.size; ++i) {
    y[i] = math::normalise(y[i], sum);
  }
}

void add_softmax_kernels(KernelTable& table) {
  table.add_vectors({.op = Softmax::kName, .accepts = all_rows_dense}, softmax_vector);
  table.add_scalar({.op = Softmax::kName, .run = softmax_scalar});
}

}  // namespace lockstep::cpu
