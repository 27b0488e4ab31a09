// rms_norm and layer_norm.
#include <type_traits>

#include "engine/backends/cpu/kernels/reduce.h"
#include "engine/backends/cpu/kernels/table.h"
#include "engine/math/norm.h"
#include "engine/math/scalar.h"

namespace lockstep::cpu {
namespace {

/// RMS norm is layer norm with a mean of zero, whose subtraction changes no bit.
template <typename Norm>
void norm_scalar(const KernelCall& call) {
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const auto x = call.inputs[0].row<const float>(row);
    const auto y = call.output.row<float>(row);
    float mean = 0;
    if constexpr (std::is_same_v<Norm, LayerNorm>) {
      const float sum = reduce_row(x.size, [&](float lane, int64_t i) { return lane + x[i]; });
      mean = sum / static_cast<float>(x.size);
    }
    const float squares = reduce_row(
        x.size, [&](float lane, int64_t i) { return math::fma(x[i] - mean, x[i] - mean, lane); });
    const float factor = math::norm_factor(squares, x.size, call.parameters<Norm>().epsilon);
    for (int64_t i = 0; i < x.size; ++i) {
      y[i] = (x[i] - mean) * factor;
    }
  });
}

template <typename Norm, Routines::Norm Routines::*Routine>
void norm_vector(const Routines& routines, const KernelCall& call) {
  const TensorView& y = call.output;
  const float epsilon = call.parameters<Norm>().epsilon;
  for_each_row(call, y.shape, [&](int64_t row) {
    (routines.*Routine)(dense_row(call.inputs[0], row), dense_row(y, row), y.shape.width(),
                        epsilon);
  });
}

}  // namespace

void add_norm_kernels(KernelTable& table) {
  table.add_vectors({.op = RmsNorm::kName, .accepts = all_rows_dense},
                    norm_vector<RmsNorm, &Routines::rms_norm>);
  table.add_vectors({.op = LayerNorm::kName, .accepts = all_rows_dense},
                    norm_vector<LayerNorm, &Routines::layer_norm>);
  table.add_scalar({.op = RmsNorm::kName, .run = norm_scalar<RmsNorm>});
  table.add_scalar({.op = LayerNorm::kName, .run = norm_scalar<LayerNorm>});
}

}  // namespace lockstep::cpu
