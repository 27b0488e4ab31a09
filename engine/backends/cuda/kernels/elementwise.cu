// The elementwise ops, and silu fused with mul.
#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/backends/elements.h"
#include "engine/math/gradients.h"
#include "engine/runtime/fused_ops.h"

namespace lockstep::cuda {
namespace {

using lockstep::element_of;

__device__ float element_of(SiluBack /*op*/, float gradient, float x) {
  return math::silu_gradient(gradient, x);
}

struct Gate {};

__device__ float element_of(Gate /*op*/, float gate, float up) {
  return math::silu(gate) * up;
}

template <typename Unary>
void unary(const KernelCall& call) {
  const Unary op = call.parameters<Unary>();
  const View input(call.inputs[0]);
  const View output(call.output);
  for_each_element(call, call.output.shape.rows(), output.width,
                   [=] __device__(int64_t row, Columns columns) {
                     const auto x = input.row<const float>(row);
                     const auto y = output.row<float>(row);
                     columns.map([&](int64_t i) { return x[i]; },
                                 [&](int64_t i, float value) { y[i] = element_of(op, value); });
                   });
}

template <typename Binary>
void binary_with(const KernelCall& call, Binary op) {
  const View first(call.inputs[0]);
  const View second(call.inputs[1].broadcast(call.output.shape));
  const View output(call.output);
  for_each_element(call, call.output.shape.rows(), output.width,
                   [=] __device__(int64_t row, Columns columns) {
                     const auto a = first.row<const float>(row);
                     const auto b = second.row<const float>(row);
                     const auto y = output.row<float>(row);
                     columns.map(
                         [&](int64_t i) {
                           return float2{a[i], b[i]};
                         },
                         [&](int64_t i, float2 pair) { y[i] = element_of(op, pair.x, pair.y); });
                   });
}

template <typename Binary>
void binary(const KernelCall& call) {
  binary_with(call, call.parameters<Binary>());
}

void gate(const KernelCall& call) {
  binary_with(call, Gate{});
}

}  // namespace

void add_elementwise_kernels(Kernels& kernels) {
  kernels.push_back({.op = Add::kName, .run = binary<Add>});
  kernels.push_back({.op = Mul::kName, .run = binary<Mul>});
  kernels.push_back({.op = Scale::kName, .run = unary<Scale>});
  kernels.push_back({.op = Silu::kName, .run = unary<Silu>});
  kernels.push_back({.op = SiluBack::kName, .run = binary<SiluBack>});
  kernels.push_back({.op = Gelu::kName, .run = unary<Gelu>});
  kernels.push_back({.op = GeluErf::kName, .run = unary<GeluErf>});
  kernels.push_back({.op = Sigmoid::kName, .run = unary<Sigmoid>});
  kernels.push_back({.op = Softcap::kName, .run = unary<Softcap>});
  kernels.push_back({.op = Softplus::kName, .run = unary<Softplus>});
  kernels.push_back({.op = ClampedSwiglu::kName, .run = binary<ClampedSwiglu>});
  kernels.push_back({.op = fused::kGate, .run = gate});
}

}  // namespace lockstep::cuda
