// broadcast_back and get_rows_back. Threads share out the columns, never the terms of a sum.
#include <array>

#include "engine/backends/cpu/kernels/reduce.h"
#include "engine/backends/cpu/kernels/table.h"
#include "engine/backends/grouping.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kStrip = 256;

bool sums_along_rows(const KernelCall& call) {
  return call.output.shape.width() != call.inputs[0].shape.width();
}

TensorView terms_of(const KernelCall& call) {
  const TensorView& gradient = call.inputs[0];
  if (!sums_along_rows(call)) {
    return gradient;
  }
  const TensorView sums = row_sums_of(gradient, call.scratch);
  for_each_row(call, gradient.shape, [&](int64_t row) {
    const auto x = gradient.row<const float>(row);
    sums.row<float>(row)[0] =
        reduce_row(x.size, [&](float lane, int64_t i) { return lane + x[i]; });
  });
  return sums;
}

void broadcast_back_scalar(const KernelCall& call) {
  const TensorView terms = terms_of(call);
  const Shape& shape = call.output.shape;
  const Grouping grouping(terms, shape);
  const int64_t strips = ceil_div(shape.width(), kStrip);
  const int64_t cost = grouping.terms() * min64(kStrip, shape.width());
  for_each_row(call, {shape.rows() * strips, cost}, [&](int64_t task) {
    const int64_t start = task % strips * kStrip;
    const int64_t count = min64(kStrip, shape.width() - start);
    const auto total = call.output.row<float>(task / strips);
    Row<const float> term = terms.row<const float>(0);
    Grouping::Cursor at = grouping.find(task / strips, 0);
    for (int64_t first = 0; first < grouping.terms(); first += kChunk) {
      std::array<float, kStrip> chunk{};
      for (int64_t left = min64(kChunk, grouping.terms() - first); left > 0; --left) {
        term.data = terms.data + at.offset;
        for (int64_t i = 0; i < count; ++i) {
          chunk[i] += term[start + i];
        }
        grouping.advance(at);
      }
      for (int64_t i = 0; i < count; ++i) {
        total[start + i] = (first == 0 ? 0 : total[start + i]) + chunk[i];
      }
    }
  });
}

int64_t broadcast_back_scratch(const KernelCall& call) {
  return sums_along_rows(call) ? bytes_of(DType::kF32, call.inputs[0].shape.rows()) : 0;
}

void get_rows_back_scalar(const KernelCall& call) {
  const TensorView& gradient = call.inputs[0];
  const int64_t width = gradient.shape.width();
  for_each_row(call, call.output.shape, [&](int64_t row) {
    const auto sum = call.output.row<float>(row);
    for (int64_t i = 0; i < width; ++i) {
      sum[i] = 0;
    }
  });
  for_each_row(call, {ceil_div(width, kStrip), gradient.shape[0] * kStrip}, [&](int64_t strip) {
    for (int64_t token = 0; token < gradient.shape[0]; ++token) {
      const auto term = gradient.row<const float>(token);
      const auto sum = call.output.row<float>(call.inputs[1].at<const int32_t>(token));
      for (int64_t i = strip * kStrip; i < min64(width, (strip + 1) * kStrip); ++i) {
        sum[i] += term[i];
      }
    }
  });
}

}  // namespace

void add_sum_kernels(KernelTable& table) {
  table.add_scalar({.op = BroadcastBack::kName,
                    .run = broadcast_back_scalar,
                    .scratch = broadcast_back_scratch});
  table.add_scalar({.op = GetRowsBack::kName, .run = get_rows_back_scalar});
}

}  // namespace lockstep::cpu
