// rope, rope_back and rope_table.
#include <cstring>

#include "engine/backends/cpu/kernels/table.h"
#include "engine/math/rotary.h"

namespace lockstep::cpu {
namespace {

void rope_table_scalar(const KernelCall& call) {
  const auto& op = call.parameters<RopeTable>();
  constexpr int64_t kCostOfAnAngle = 8;  // In plain values.
  for_each_row(call, {op.pairs, kCostOfAnAngle * call.tokens}, [&](int64_t pair) {
    const float divisor = call.input_count > 1 ? call.inputs[1].at<const float>(pair) : 1;
    const double frequency = math::scaled_frequency(op, pair, divisor);
    for (int64_t token = 0; token < call.tokens; ++token) {
      const math::SinCos angle =
          math::sincos64(call.inputs[0].at<const int32_t>(token) * frequency);
      call.output.at<float>(token, 0, pair) = static_cast<float>(angle.cos * op.magnitude);
      call.output.at<float>(token, 1, pair) = static_cast<float>(angle.sin * op.magnitude);
    }
  });
}

template <typename RopeOp>
void rope_scalar(const KernelCall& call) {
  const TensorView& table = call.inputs[1];
  const int64_t pairs = table.shape.width();
  const bool adjacent = call.parameters<RopeOp>().style == RopeStyle::kAdjacent;
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const int64_t token = row / call.output.shape[1];
    const auto x = call.inputs[0].row<const float>(row);
    const auto y = call.output.row<float>(row);
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = x[i];
    }
    for (int64_t pair = 0; pair < pairs; ++pair) {
      math::rotate(y[adjacent ? 2 * pair : pair], y[adjacent ? 2 * pair + 1 : pair + pairs],
                   table.at<const float>(token, 0, pair),
                   RopeOp::kDirection * table.at<const float>(token, 1, pair));
    }
  });
}

template <typename RopeOp>
void rope_vector(const Routines& routines, const KernelCall& call) {
  const TensorView& table = call.inputs[1];
  const int64_t pairs = table.shape.width();
  const Shape& shape = call.output.shape;
  const bool adjacent = call.parameters<RopeOp>().style == RopeStyle::kAdjacent;
  const Routines::Rotate rotate = adjacent ? routines.rotate_adjacent : routines.rotate_half_split;
  for_each_row(call, {shape[0], shape[1] * shape[2]}, [&](int64_t token) {
    for (int64_t head = 0; head < shape[1]; ++head) {
      const float* x = &call.inputs[0].at<const float>(token, head);
      float* y = &call.output.at<float>(token, head);
      rotate(x, &table.at<const float>(token, 0), &table.at<const float>(token, 1),
             RopeOp::kDirection, y, pairs);
      std::memmove(y + 2 * pairs, x + 2 * pairs, (shape[2] - 2 * pairs) * sizeof(float));
    }
  });
}

bool rope_rows_dense(const KernelCall& call) {
  return call.inputs[0].has_dense_rows() && call.inputs[1].has_dense_rows() &&
         call.output.has_dense_rows();
}

}  // namespace

void add_rope_kernels(KernelTable& table) {
  table.add_vectors({.op = Rope::kName, .accepts = rope_rows_dense}, rope_vector<Rope>);
  table.add_vectors({.op = RopeBack::kName, .accepts = rope_rows_dense}, rope_vector<RopeBack>);
  table.add_scalar({.op = Rope::kName, .run = rope_scalar<Rope>});
  table.add_scalar({.op = RopeBack::kName, .run = rope_scalar<RopeBack>});
  table.add_scalar({.op = RopeTable::kName, .run = rope_table_scalar});
}

}  // namespace lockstep::cpu
