// cross_entropy and cross_entropy_back. Without routines, each function is the scalar kernel.
#include <span>

#include "engine/backends/cpu/kernels/reduce.h"
#include "engine/backends/cpu/kernels/table.h"
#include "engine/math/partition.h"

namespace lockstep::cpu {
namespace {

using math::Partition;

const TensorView& logits_of(const KernelCall& call) {
  return call.inputs[call.input_count - 2];
}

int64_t target_of(const KernelCall& call, int64_t token) {
  return call.inputs[call.input_count - 1].at<const int32_t>(token);
}

int64_t chunks_in_row(const KernelCall& call) {
  return ceil_div(logits_of(call).shape.width(), kChunk);
}

Partition chunk_partition(Row<const float> logits, int64_t first, int64_t count) {
  float largest = math::kLowest;
  for (int64_t i = 0; i < count; ++i) {
    largest = math::maximum(logits[first + i], largest);
  }
  return {largest, reduce_row(count, [&](float lane, int64_t i) {
            return lane + math::softmax_weight(logits[first + i] - largest);
          })};
}

Partition row_partition(const Routines* routines, const KernelCall& call, int64_t token) {
  const auto logits = logits_of(call).row<const float>(token);
  const std::span chunks(reinterpret_cast<Partition*>(call.scratch) + token * chunks_in_row(call),
                         chunks_in_row(call));
  float largest = math::kLowest;
  for (int64_t first = 0; first < logits.size; first += kChunk) {
    const int64_t count = min64(kChunk, logits.size - first);
    Partition& chunk = chunks[first / kChunk];
    chunk = routines != nullptr ? routines->gradients.partition(&logits[first], count)
                                : chunk_partition(logits, first, count);
    largest = math::maximum(chunk.largest, largest);
  }
  return {largest, reduce_row(std::ssize(chunks), [&](float lane, int64_t i) {
            return chunks[i].add_to(lane, largest);
          })};
}

void losses(const Routines* routines, const KernelCall& call) {
  const TensorView& logits = logits_of(call);
  for_each_row(call, logits.shape, [&](int64_t token) {
    const int64_t target = target_of(call, token);
    call.output.at<float>(token) =
        target < 0
            ? 0
            : row_partition(routines, call, token).loss(logits.at<const float>(token, target));
  });
}

void token_gradients(const Routines* routines, const KernelCall& call, int64_t token) {
  const auto logits = logits_of(call).row<const float>(token);
  const auto y = call.output.row<float>(token);
  const float gradient = call.inputs[0].at<const float>(token);
  const int64_t target = target_of(call, token);
  const Partition partition = row_partition(routines, call, token);
  const math::Probabilities probability(partition);
  const float at_target = gradient * (probability(logits[target]) - 1);
  if (routines != nullptr) {
    routines->gradients.probabilities(&logits[0], partition, gradient, &y[0], y.size);
  } else {
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = gradient * probability(logits[i]);
    }
  }
  y[target] = at_target;
}

void gradients(const Routines* routines, const KernelCall& call) {
  for_each_row(call, call.output.shape, [&](int64_t token) {
    if (target_of(call, token) >= 0) {
      token_gradients(routines, call, token);
      return;
    }
    const auto y = call.output.row<float>(token);
    for (int64_t i = 0; i < y.size; ++i) {
      y[i] = 0;
    }
  });
}

template <void (*Run)(const Routines*, const KernelCall&)>
void add_kernels(KernelTable& table, std::string_view op) {
  const auto scratch = [](const KernelCall& call) {
    return call.tokens * chunks_in_row(call) * int64_t{sizeof(Partition)};
  };
  const auto dense = [](const KernelCall& call) {
    return logits_of(call).has_dense_rows() && call.output.has_dense_rows();
  };
  table.add_vectors({.op = op, .accepts = dense, .scratch = scratch},
                    [](const Routines& routines, const KernelCall& call) { Run(&routines, call); });
  table.add_scalar(
      {.op = op, .run = [](const KernelCall& call) { Run(nullptr, call); }, .scratch = scratch});
}

}  // namespace

void add_cross_entropy_kernels(KernelTable& table) {
  add_kernels<losses>(table, CrossEntropy::kName);
  add_kernels<gradients>(table, CrossEntropyBack::kName);
}

}  // namespace lockstep::cpu
