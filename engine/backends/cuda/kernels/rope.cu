// rope, rope_back and rope_table.
#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/math/rotary.h"

namespace lockstep::cuda {
namespace {

void rope_table(const KernelCall& call) {
  const RopeTable op = call.parameters<RopeTable>();
  const View positions(call.inputs[0]);
  const View divisors = call.input_count > 1 ? View(call.inputs[1]) : View();
  const View table(call.output);
  for_each_element(call, call.tokens, op.pairs, [=] __device__(int64_t token, Columns pairs) {
    const int32_t position = positions.at<const int32_t>(token);
    pairs.map(
        [&](int64_t pair) {
          const float divisor = divisors.data != nullptr ? divisors.at<const float>(pair) : 1;
          return math::sincos64(position * math::scaled_frequency(op, pair, divisor));
        },
        [&](int64_t pair, math::SinCos angle) {
          table.at<float>(token, 0, pair) = static_cast<float>(angle.cos * op.magnitude);
          table.at<float>(token, 1, pair) = static_cast<float>(angle.sin * op.magnitude);
        });
  });
}

struct RopeItem {
  float first;
  float second;
  float cosine;
  float sine;
};

/// A thread's item is a pair, or past the pairs a single value to copy.
template <typename RopeOp>
void rope(const KernelCall& call) {
  const View input(call.inputs[0]);
  const View table(call.inputs[1]);
  const View output(call.output);
  const int64_t pairs = table.width;
  const bool adjacent = call.parameters<RopeOp>().style == RopeStyle::kAdjacent;
  const auto rotate_row = [=] __device__(int64_t row, Columns items) {
    const int64_t token = row / output.shape[1];
    const int64_t head = row % output.shape[1];
    const auto first_of = [&](int64_t item) {
      return item >= pairs ? item + pairs : item * (adjacent ? 2 : 1);
    };
    const auto second_of = [&](int64_t item) {
      return item >= pairs || !adjacent ? item + pairs : 2 * item + 1;
    };
    const auto read = [&](int64_t item) {
      const int64_t pair = min64(item, pairs - 1);
      return RopeItem{input.at<const float>(token, head, first_of(item)),
                      input.at<const float>(token, head, second_of(item)),
                      table.at<const float>(token, 0, pair), table.at<const float>(token, 1, pair)};
    };
    items.map(read, [&](int64_t item, RopeItem point) {
      if (item < pairs) {
        math::rotate(point.first, point.second, point.cosine, RopeOp::kDirection * point.sine);
      }
      output.at<float>(token, head, first_of(item)) = point.first;
      output.at<float>(token, head, second_of(item)) = point.second;
    });
  };
  for_each_element(call, call.output.shape.rows(), output.width - pairs, rotate_row);
}

}  // namespace

void add_rope_kernels(Kernels& kernels) {
  kernels.push_back({.op = RopeTable::kName, .run = rope_table});
  kernels.push_back({.op = Rope::kName, .run = rope<Rope>});
  kernels.push_back({.op = RopeBack::kName, .run = rope<RopeBack>});
}

}  // namespace lockstep::cuda
