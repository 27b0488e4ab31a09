// silu_back, rms_norm_back and softmax_back.
#include "engine/backends/cpu/kernels/reduce.h"
#include "engine/backends/cpu/kernels/table.h"
#include "engine/math/gradients.h"

namespace lockstep::cpu {
namespace {

using Values = Row<const float>;

float dot(Values a, Values b) {
  return reduce_row(a.size, [&](float lane, int64_t i) { return math::fma(a[i], b[i], lane); });
}

// Each gives the function from a row's elements to its result's.

auto rule_for(SiluBack /*op*/, Values /*gradient*/, Values /*x*/) {
  return [](float gradient, float x) { return math::silu_gradient(gradient, x); };
}

auto rule_for(RmsNormBack op, Values gradient, Values x) {
  return math::NormGradient(dot(x, x), dot(gradient, x), x.size, op.epsilon);
}

auto rule_for(SoftmaxBack op, Values gradients, Values y) {
  return [op, mean = dot(gradients, y)](float gradient, float probability) {
    return math::softmax_gradient(gradient, probability, mean, op.scale);
  };
}

template <typename Back>
void scalar(const KernelCall& call) {
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const auto gradient = call.inputs[0].row<const float>(row);
    const auto saved = call.inputs[1].row<const float>(row);
    const auto result = call.output.row<float>(row);
    const auto rule = rule_for(call.parameters<Back>(), gradient, saved);
    for (int64_t i = 0; i < result.size; ++i) {
      result[i] = rule(gradient[i], saved[i]);
    }
  });
}

template <typename Routine, typename... Parameters>
void on_dense_rows(const KernelCall& call, Routine routine, Parameters... parameters) {
  for_each_row(call, call.output.shape, [&](int64_t row) {
    routine(dense_row(call.inputs[0], row), dense_row(call.inputs[1], row),
            dense_row(call.output, row), call.output.shape.width(), parameters...);
  });
}

void silu_vector(const Routines& routines, const KernelCall& call) {
  on_dense_rows(call, routines.gradients.silu);
}

void rms_norm_vector(const Routines& routines, const KernelCall& call) {
  on_dense_rows(call, routines.gradients.rms_norm, call.parameters<RmsNormBack>().epsilon);
}

void softmax_vector(const Routines& routines, const KernelCall& call) {
  on_dense_rows(call, routines.gradients.softmax, call.parameters<SoftmaxBack>().scale);
}

}  // namespace

void add_row_gradient_kernels(KernelTable& table) {
  table.add_vectors({.op = SiluBack::kName, .accepts = all_rows_dense}, silu_vector);
  table.add_vectors({.op = RmsNormBack::kName, .accepts = all_rows_dense}, rms_norm_vector);
  table.add_vectors({.op = SoftmaxBack::kName, .accepts = all_rows_dense}, softmax_vector);
  table.add_scalar({.op = SiluBack::kName, .run = scalar<SiluBack>});
  table.add_scalar({.op = RmsNormBack::kName, .run = scalar<RmsNormBack>});
  table.add_scalar({.op = SoftmaxBack::kName, .run = scalar<SoftmaxBack>});
}

}  // namespace lockstep::cpu
