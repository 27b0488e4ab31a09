// The fused kernels. Each calls the routines of its nodes in turn, on a row or a tile that is still
// in the cache, and wakes the threads once.
#include <array>

#include "engine/backends/cpu/kernels/matmul.h"
#include "engine/runtime/fused_ops.h"

namespace lockstep::cpu {
namespace {

void scaled_norm(const Routines& routines, const KernelCall& call) {
  const Shape& shape = call.output.shape;
  const bool centred = std::holds_alternative<LayerNorm>(*call.op);
  const float epsilon =
      centred ? call.parameters<LayerNorm>().epsilon : call.parameters<RmsNorm>().epsilon;
  const TensorView scale = call.inputs[1].broadcast(shape);
  const TensorView bias = call.inputs[call.input_count - 1].broadcast(shape);
  for_each_row(call, shape, [&](int64_t row) {
    float* y = dense_row(call.output, row);
    (centred ? routines.layer_norm : routines.rms_norm)(dense_row(call.inputs[0], row), y,
                                                        shape.width(), epsilon);
    routines.mul(y, dense_row(scale, row), y, shape.width());
    if (call.input_count > 2) {
      routines.add(y, dense_row(bias, row), y, shape.width());
    }
  });
}

void gate(const Routines& routines, const KernelCall& call) {
  const Shape& shape = call.output.shape;
  const TensorView up = call.inputs[1].broadcast(shape);
  for_each_row(call, shape, [&](int64_t row) {
    float* y = dense_row(call.output, row);
    routines.silu(dense_row(call.inputs[0], row), y, shape.width());
    routines.mul(y, dense_row(up, row), y, shape.width());
  });
}

void matmul_add(const Routines& routines, const KernelCall& call) {
  std::array<TensorView, kMaxInputs> addends;
  for (size_t input = 2; input < call.input_count; ++input) {
    addends[input] = call.inputs[input].broadcast(call.output.shape);
  }
  for_each_tile(routines, call, [&](const MatmulTile& tile) {
    const MatmulArgs& args = tile.args;
    tile.multiply(args);
    for (int64_t token = 0; token < args.tokens; ++token) {
      float* y = args.y + token * args.y_stride;
      for (size_t input = 2; input < call.input_count; ++input) {
        const float* addend = &addends[input].at<float>(tile.first_token + token, tile.first_row);
        routines.add(y, addend, y, args.rows);
      }
    }
  });
}

void gated_matmul(const Routines& routines, const KernelCall& call) {
  for_each_tile(routines, call, [&](const MatmulTile& tile) {
    alignas(64) std::array<float, MatmulArgs::kMaxTokens * MatmulArgs::kMaxRows> ups;
    const MatmulArgs& gate = tile.args;
    MatmulArgs up = gate;
    up.weights = call.inputs[2].data + (gate.weights - call.inputs[0].data);
    up.y = ups.data();
    up.y_stride = MatmulArgs::kMaxRows;
    tile.multiply(gate);
    tile.multiply(up);
    for (int64_t token = 0; token < gate.tokens; ++token) {
      float* y = gate.y + token * gate.y_stride;
      routines.silu(y, y, gate.rows);
      routines.mul(y, up.y + token * up.y_stride, y, gate.rows);
    }
  });
}

bool accepts_sum(const KernelCall& call) {
  bool dense = accepts_vector_matmul(call);
  for (size_t input = 2; input < call.input_count; ++input) {
    const TensorView& addend = call.inputs[input];
    dense = dense && addend.has_dense_rows() && addend.shape.width() == call.output.shape.width();
  }
  return dense;
}

bool accepts_gated(const KernelCall& call) {
  const TensorView& gate = call.inputs[0];
  const TensorView& up = call.inputs[2];
  return accepts_vector_matmul(call) && up.type() == gate.type() && up.strides == gate.strides;
}

void add_fused_matmul(KernelTable& table, const Routines& routines, std::string_view op,
                      bool (*suits)(const KernelCall&),
                      void (*run)(const Routines&, const KernelCall&)) {
  const auto accepts = [&routines, suits](const KernelCall& call) {
    return multiplies(routines, call.inputs[0].dtype) && suits(call);
  };
  table.add_vector(routines,
                   {.op = op, .accepts = accepts, .scratch = vector_matmul_scratch(routines)}, run);
}

}  // namespace

void add_fused_kernels(KernelTable& table) {
  // Scalar kernels are there to state the orders, one op at a time.
  for (const Routines* routines : table.vector_sets) {
    add_fused_matmul(table, *routines, fused::kMatmulAdd, accepts_sum, matmul_add);
    add_fused_matmul(table, *routines, fused::kGatedMatmul, accepts_gated, gated_matmul);
    if (!routines->only_matmuls) {
      table.add_vector(*routines, {.op = fused::kScaledNorm, .accepts = all_rows_dense},
                       scaled_norm);
      table.add_vector(*routines, {.op = fused::kGate, .accepts = all_rows_dense}, gate);
      break;
    }
  }
}

}  // namespace lockstep::cpu
