// The ops whose every output depends on one element of each input.
#include "engine/backends/cpu/kernels/table.h"
#include "engine/backends/elements.h"

namespace lockstep::cpu {
namespace {

template <typename Unary>
void unary_scalar(const KernelCall& call) {
  const Unary op = call.parameters<Unary>();
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const auto x = call.inputs[0].row<const float>(row);
    const auto y = call.output.row<float>(row);
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = element_of(op, x[i]);
    }
  });
}

template <typename Binary>
void binary_scalar(const KernelCall& call) {
  const Binary op = call.parameters<Binary>();
  const TensorView second = call.inputs[1].broadcast(call.output.shape);
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const auto a = call.inputs[0].row<const float>(row);
    const auto b = second.row<const float>(row);
    const auto y = call.output.row<float>(row);
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = element_of(op, a[i], b[i]);
    }
  });
}

/// `Parameters` are the members of the op that the routine takes last.
template <typename Unary, auto Routine, auto... Parameters>
void unary_vector(const Routines& routines, const KernelCall& call) {
  const TensorView& y = call.output;
  for_each_row(call, y.shape, [&](int64_t row) {
    (routines.*Routine)(dense_row(call.inputs[0], row), dense_row(y, row), y.shape.width(),
                        call.parameters<Unary>().*Parameters...);
  });
}

template <typename Binary, auto Routine, auto... Parameters>
void binary_vector(const Routines& routines, const KernelCall& call) {
  const TensorView& y = call.output;
  const TensorView b = call.inputs[1].broadcast(y.shape);
  for_each_row(call, y.shape, [&](int64_t row) {
    (routines.*Routine)(dense_row(call.inputs[0], row), dense_row(b, row), dense_row(y, row),
                        y.shape.width(), call.parameters<Binary>().*Parameters...);
  });
}

template <typename Unary, auto... Members>
void add_unary(KernelTable& table) {
  table.add_vectors({.op = Unary::kName, .accepts = all_rows_dense},
                    unary_vector<Unary, Members...>);
  table.add_scalar({.op = Unary::kName, .run = unary_scalar<Unary>});
}

template <typename Binary, auto... Members>
void add_binary(KernelTable& table) {
  table.add_vectors({.op = Binary::kName, .accepts = all_rows_dense},
                    binary_vector<Binary, Members...>);
  table.add_scalar({.op = Binary::kName, .run = binary_scalar<Binary>});
}

}  // namespace

void add_elementwise_kernels(KernelTable& table) {
  add_binary<Add, &Routines::add>(table);
  add_binary<Mul, &Routines::mul>(table);
  add_binary<ClampedSwiglu, &Routines::clamped_swiglu, &ClampedSwiglu::alpha,
             &ClampedSwiglu::limit>(table);
  add_unary<Gelu, &Routines::gelu>(table);
  add_unary<GeluErf, &Routines::gelu_erf>(table);
  add_unary<Scale, &Routines::scale, &Scale::factor>(table);
  add_unary<Sigmoid, &Routines::sigmoid>(table);
  add_unary<Silu, &Routines::silu>(table);
  add_unary<Softcap, &Routines::softcap, &Softcap::cap>(table);
  table.add_scalar({.op = Softplus::kName, .run = unary_scalar<Softplus>});
}

}  // namespace lockstep::cpu
