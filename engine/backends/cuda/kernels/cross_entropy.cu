// cross_entropy and cross_entropy_back. A row spreads over as many warps as it has chunks, and
// needs no shared memory: one kernel reduces each chunk, the next each row, and a third makes
// gradients.
#include "engine/backends/cuda/kernels/reduce.cuh"
#include "engine/math/partition.h"

namespace lockstep::cuda {
namespace {

using math::Partition;

constexpr int kWarps = 4;
constexpr int kChunksPerWarp = 8;
constexpr int kBlocksPerSm = 12;

/// Calls `body(left, lines...)` with each row from one chunk on, of which `left` elements may be
/// read. These kernels are bound by their instructions, so whole and dense chunks have a copy of
/// the body with fixed offsets.
template <typename Body, typename... Elements>
__device__ __forceinline__ void with_chunk(int64_t chunk, int64_t width, const Body& body,
                                           Line<Elements>... rows) {
  constexpr int64_t kDense = sizeof(float);
  const int64_t first = chunk * kChunk;
  if (first + kChunk <= width && ((rows.stride == kDense) && ...)) {
    body(kChunk, Line<Elements>{rows.data + first * kDense, kDense}...);
  } else {
    body(width - first, Line<Elements>{rows.data + first * rows.stride, rows.stride}...);
  }
}

__device__ __forceinline__ LaneValues<float> read_lane(int64_t left, Line<const float> chunk) {
  return {0, left, [&](int64_t i) { return chunk[i]; }};
}

__device__ __forceinline__ Partition partition_of(const LaneValues<float>& logits) {
  float largest = math::kLowest;
  logits.for_each([&](int64_t /*i*/, float logit) { largest = math::maximum(logit, largest); });
  largest = warp_max(largest);
  float lane = 0;
  logits.for_each(
      [&](int64_t /*i*/, float logit) { lane += math::softmax_weight(logit - largest); });
  return {largest, warp_sum(lane)};
}

/// The chunks of a row that one warp has.
struct Chunks {
  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
#pragma unroll 1
    for (int64_t chunk = first; chunk < end; chunk += kWarps) {
      visit(chunk);
    }
  }

  int64_t first;
  int64_t end;
};

template <typename Body>
__global__ void __launch_bounds__(kWarp* kWarps, kBlocksPerSm)
    chunks_kernel(int64_t tasks, int64_t chunks, int64_t segments, Body body) {
  for_each_task(tasks, [&](int64_t task) {
    const int64_t first = task % segments * kWarps * kChunksPerWarp;
    const int64_t end = min64(chunks, first + int64_t{kWarps} * kChunksPerWarp);
    body(task / segments, Chunks{first + threadIdx.y, end});
  });
}

template <typename Element>
__device__ Line<Element> row_of(const View& matrix, int64_t token) {
  return {matrix.data + token * matrix.strides[0], matrix.step};
}

/// A call's operands, and the partitions in its scratch.
struct Work {
  explicit Work(const KernelCall& call)
      : logits(call.inputs[call.input_count - 2]),
        targets(call.inputs[call.input_count - 1]),
        chunks(ceil_div(logits.width, kChunk)),
        partitions(reinterpret_cast<Partition*>(call.scratch)) {}

  /// Calls `body(token, chunks)` on the GPU, so that each chunk is some warp's.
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
  work.for_each_chunk(call, [=] __device__(int64_t token, Chunks chunks) {
    const auto row = row_of<const float>(work.logits, token);
    chunks.for_each([&](int64_t chunk) {
      const auto reduce = [&](int64_t left, Line<const float> logits) {
        const Partition partition = partition_of(read_lane(left, logits));
        if (threadIdx.x == 0) {
          work.of_chunk(token, chunk) = partition;
        }
      };
      with_chunk(chunk, work.logits.width, reduce, row);
    });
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
  work.for_each_chunk(call, [=] __device__(int64_t token, Chunks chunks) {
    const math::Probabilities probability(work.of_row(token));
    const float gradient = gradients.at<const float>(token);
    const int32_t target = work.targets.at<const int32_t>(token);
    chunks.for_each([&](int64_t chunk) {
      const auto own_target = static_cast<int32_t>(target - chunk * kChunk);
      const auto derive = [&](int64_t left, Line<const float> logits, Line<float> results) {
        read_lane(left, logits).for_each([&](int64_t i, float logit) {
          const bool wanted = static_cast<int32_t>(i) == own_target;
          const float error = probability(logit) - (wanted ? 1.0F : 0.0F);
          results[i] = math::select(target < 0, 0, gradient * error);
        });
      };
      with_chunk(chunk, work.logits.width, derive, row_of<const float>(work.logits, token),
                 row_of<float>(output, token));
    });
  });
}

}  // namespace

void add_cross_entropy_kernels(Kernels& kernels) {
  kernels.push_back({.op = CrossEntropy::kName, .run = cross_entropy, .scratch = scratch_bytes});
  kernels.push_back(
      {.op = CrossEntropyBack::kName, .run = cross_entropy_back, .scratch = scratch_bytes});
}

}  // namespace lockstep::cuda
