// add, mul, scale, silu, silu_back, gelu, and silu fused with mul.
#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/math/activations.h"
#include "engine/math/gradients.h"
#include "engine/runtime/fused_ops.h"

namespace lockstep::cuda {
namespace {

__device__ float apply(Add /*op*/, float a, float b) {
  return a + b;
}

__device__ float apply(Mul /*op*/, float a, float b) {
  return a * b;
}

__device__ float apply(Scale op, float x) {
  return x * op.factor;
}

__device__ float apply(Silu /*op*/, float x) {
  return math::silu(x);
}

__device__ float apply(SiluBack /*op*/, float gradient, float x) {
  return math::silu_gradient(gradient, x);
}

__device__ float apply(Gelu /*op*/, float x) {
  return math::gelu(x);
}

struct Gate {};

__device__ float apply(Gate /*op*/, float gate, float up) {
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
                                 [&](int64_t i, float value) { y[i] = apply(op, value); });
                   });
}

template <typename Binary>
void binary(const KernelCall& call) {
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
                         [&](int64_t i, float2 pair) { y[i] = apply(Binary{}, pair.x, pair.y); });
                   });
}

}  // namespace

void add_elementwise_kernels(Kernels& kernels) {
  kernels.push_back({.op = Add::kName, .run = binary<Add>});
  kernels.push_back({.op = Mul::kName, .run = binary<Mul>});
  kernels.push_back({.op = Scale::kName, .run = unary<Scale>});
  kernels.push_back({.op = Silu::kName, .run = unary<Silu>});
  kernels.push_back({.op = SiluBack::kName, .run = binary<SiluBack>});
  kernels.push_back({.op = Gelu::kName, .run = unary<Gelu>});
  kernels.push_back({.op = fused::kGate, .run = binary<Gate>});
}

}  // namespace lockstep::cuda
