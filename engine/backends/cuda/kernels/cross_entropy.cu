// cross_entropy and cross_entropy_back. A row spreads over as many warps as it has chunks, and
// needs no shared memory: one kernel reduces each chunk, the next each row, and a third makes
// gradients.
#include "engine/backends/cuda/kernels/reduce.cuh"
#include "engine/math/partition.h"

namespace lockstep::cuda {
namespace {

using math::Partition;

constexpr int kWarps = 4;
constexpr int kChunksPerWarp = 4;
constexpr int kSteps = kChunk / kWarp;

/// One lane's logits of one chunk.
struct Share {
  __device__ Share(const View& logits, int64_t token, int64_t chunk)
      : first(chunk * kChunk + threadIdx.x),
        left(static_cast<int>(smaller(kChunk, logits.width - first))) {
    const auto row = from_first<const float>(logits, token);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      values[step] = has(step) ? row[step] : -math::kInfinity;
    }
  }

  __device__ bool has(int step) const {
    return step * kWarp < left;
  }

  /// A matrix's elements in the places of `values`.
  template <typename Element>
  __device__ Line<Element> from_first(const View& matrix, int64_t token) const {
    return {matrix.data + token * matrix.strides[0] + first * matrix.step, kWarp * matrix.step};
  }

  int64_t first;
  int left;
  float values[kSteps];  ///< Past the row's end, a logit that has no weight.
};

template <typename Body>
__global__ void __launch_bounds__(kWarp* kWarps)
    chunks_kernel(int64_t tasks, int64_t chunks, int64_t segments, Body body) {
  for_each_task(tasks, [&](int64_t task) {
    const int64_t token = task / segments;
    const int64_t first = task % segments * kWarps * kChunksPerWarp;
    const int64_t end = smaller(chunks, first + int64_t{kWarps} * kChunksPerWarp);
    for (int64_t chunk = first + threadIdx.y; chunk < end; chunk += kWarps) {
      body(token, chunk);
    }
  });
}

/// A call's operands, and the partitions in its scratch.
struct Work {
  explicit Work(const KernelCall& call)
      : logits(call.inputs[call.input_count - 2]),
        targets(call.inputs[call.input_count - 1]),
        chunks(ceil_div(logits.width, kChunk)),
        partitions(reinterpret_cast<Partition*>(call.scratch)) {}

  /// Calls `body(token, chunk)` on the GPU, in one warp for each.
  template <typename Body>
  void for_each_chunk(const KernelCall& call, const Body& body) const {
    const int64_t segments = ceil_div(chunks, int64_t{kWarps} * kChunksPerWarp);
    launch(call, chunks_kernel<Body>, {call.tokens * segments, dim3(kWarp, kWarps)}, chunks,
           segments, body);
  }

  __device__ Partition& of_chunk(int64_t token, int64_t chunk) const {
    return partitions[token * (chunks + 1) + chunk];
  }
  __device__ Partition& of_row(int64_t token) const { return of_chunk(token, chunks); }

  View logits;
  View targets;
  int64_t chunks;
  Partition* partitions;
};

int64_t scratch_bytes(const KernelCall& call) {
  return call.tokens * (Work(call).chunks + 1) * int64_t{sizeof(Partition)};
}

/// With no data in `losses`, it leaves each row's partition alone.
__global__ void rows_kernel(int64_t tokens, Work work, View losses) {
  for_each_task(tokens, [&](int64_t token) {
    const auto chunk = [&](int64_t i) { return work.of_chunk(token, i); };
    const float largest = row_max(work.chunks, [&](int64_t i) { return chunk(i).largest; });
    const Partition row{largest, reduce_row(work.chunks, chunk, [&](float lane, Partition part) {
                          return part.add_to(lane, largest);
                        })};
    if (threadIdx.x > 0 || threadIdx.y > 0) {
      return;
    }
    work.of_row(token) = row;
    if (losses.data != nullptr) {
      const int64_t target = work.targets.at<const int32_t>(token);
      losses.at<float>(token) =
          target < 0 ? 0 : row.loss(work.logits.at<const float>(token, target));
    }
  });
}

void reduce_logits(const KernelCall& call, const View& losses) {
  const Work work(call);
  work.for_each_chunk(call, [=] __device__(int64_t token, int64_t chunk) {
    const Share share(work.logits, token, chunk);
    float largest = math::kLowest;
    for (const float logit : share.values) {
      largest = math::maximum(logit, largest);
    }
    largest = warp_max(largest);
    float lane = 0;
    for (const float logit : share.values) {
      lane += math::softmax_weight(logit - largest);
    }
    const float sum = warp_sum(lane);
    if (threadIdx.x == 0) {
      work.of_chunk(token, chunk) = {largest, sum};
    }
  });
  launch(call, rows_kernel, {call.tokens, row_threads(work.chunks)}, work, losses);
}

void cross_entropy(const KernelCall& call) {
  reduce_logits(call, View(call.output));
}

void cross_entropy_back(const KernelCall& call) {
  reduce_logits(call, View());
  const Work work(call);
  const View gradients(call.inputs[0]);
  const View output(call.output);
  work.for_each_chunk(call, [=] __device__(int64_t token, int64_t chunk) {
    const Share share(work.logits, token, chunk);
    const math::Probabilities probability(work.of_row(token));
    const float gradient = gradients.at<const float>(token);
    const int32_t target = work.targets.at<const int32_t>(token);
    const auto ahead = static_cast<int32_t>(target - share.first);
    const auto y = share.from_first<float>(output, token);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const float error = probability(share.values[step]) - (ahead == step * kWarp ? 1.0F : 0.0F);
      if (share.has(step)) {
        y[step] = target < 0 ? 0 : gradient * error;
      }
    }
  });
}

}  // namespace

void add_cross_entropy_kernels(Kernels& kernels) {
  kernels.push_back({.op = CrossEntropy::kName, .run = cross_entropy, .scratch = scratch_bytes});
  kernels.push_back(
      {.op = CrossEntropyBack::kName, .run = cross_entropy_back, .scratch = scratch_bytes});
}

}  // namespace lockstep::cuda
