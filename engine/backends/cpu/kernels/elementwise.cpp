// add, mul, scale, silu and gelu: each output depends on one element of each input.
#include <functional>

#include "engine/backends/cpu/kernels/table.h"
#include "engine/math/activations.h"

namespace lockstep::cpu {
namespace {

template <float (*Function)(float)>
void unary_scalar(const KernelCall& call) {
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const auto x = call.inputs[0].row<const float>(row);
    const auto y = call.output.row<float>(row);
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = Function(x[i]);
    }
  });
}

void scale_scalar(const KernelCall& call) {
  const float factor = call.parameters<Scale>().factor;
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const auto x = call.inputs[0].row<const float>(row);
    const auto y = call.output.row<float>(row);
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = x[i] * factor;
    }
  });
}

template <typename Operation>
void binary_scalar(const KernelCall& call) {
  const TensorView second = call.inputs[1].broadcast(call.output.shape);
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const auto a = call.inputs[0].row<const float>(row);
    const auto b = second.row<const float>(row);
    const auto y = call.output.row<float>(row);
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = Operation{}(a[i], b[i]);
    }
  });
}

template <Routines::Unary Routines::*Routine>
void unary_vector(const Routines& routines, const KernelCall& call) {
  const TensorView& y = call.output;
  for_each_row(call, y.shape, [&](int64_t row) {
    (routines.*Routine)(dense_row(call.inputs[0], row), dense_row(y, row), y.shape.width());
  });
}

template <Routines::Binary Routines::*Routine>
void binary_vector(const Routines& routines, const KernelCall& call) {
  const TensorView& y = call.output;
  const TensorView b = call.inputs[1].broadcast(y.shape);
  for_each_row(call, y.shape, [&](int64_t row) {
    (routines.*Routine)(dense_row(call.inputs[0], row), dense_row(b, row), dense_row(y, row),
                        y.shape.width());
  });
}

}  // namespace

void add_elementwise_kernels(KernelTable& table) {
  table.add_vectors({.op = Add::kName, .accepts = all_rows_dense}, binary_vector<&Routines::add>);
  table.add_vectors({.op = Mul::kName, .accepts = all_rows_dense}, binary_vector<&Routines::mul>);
  table.add_vectors({.op = Silu::kName, .accepts = all_rows_dense}, unary_vector<&Routines::silu>);
  table.add_vectors({.op = Gelu::kName, .accepts = all_rows_dense}, unary_vector<&Routines::gelu>);
  table.add_scalar({.op = Add::kName, .run = binary_scalar<std::plus<float>>});
  table.add_scalar({.op = Mul::kName, .run = binary_scalar<std::multiplies<float>>});
  table.add_scalar({.op = Scale::kName, .run = scale_scalar});
  table.add_scalar({.op = Silu::kName, .run = unary_scalar<math::silu<float>>});
  table.add_scalar({.op = Gelu::kName, .run = unary_scalar<math::gelu<float>>});
}

}  // namespace lockstep::cpu
