// Attention for few tokens, split over keys. One kernel writes out each block's sums and never
// merges any; a second folds them from the left. So the split changes no bit.
#include "engine/backends/cuda/kernels/attention.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = 128;

/// A block's sums lie in the scratch as its maximum, its weight, and then its values.
constexpr int kValuesStart = 2;

/// The fma chain over i of `factors[i]` times `line[i]`, with many loads in flight.
template <typename Element>
__device__ __forceinline__ float chain(const float* factors, Line<const Element> line, int count) {
  constexpr int kAhead = 32;
  float sum = 0;
  for (int first = 0; first < count; first += kAhead) {
    Element elements[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      elements[i] = line[min(first + i, count - 1)];
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (first + i < count) {
        sum = math::fused(factors[first + i], widen(elements[i]), sum);
      }
    }
  }
  return sum;
}

/// A task is one block of one query: a thread for each key, then for each dimension.
template <typename Element>
__global__ void __launch_bounds__(kThreads)
    block_kernel(int64_t tasks, AttentionViews call, float* scratch) {
  __shared__ float query[Attention::kMaxHeadWidth];
  __shared__ float scores[kPageSize];
  __shared__ float weights[kPageSize];
  const int thread = static_cast<int>(threadIdx.x);
  const int64_t heads = call.queries.shape[1];
  const int64_t rows = call.queries.shape[0] * heads;
  for_each_task(tasks, [&](int64_t task) {
    const int64_t block = task / rows;
    const int64_t token = task % rows / heads;
    const int64_t head = task % heads;
    const int skipped = keys_in_block(call.first_key(token), block);
    const int count = keys_in_block(call.end_key(token), block) - skipped;
    if (count == 0) {
      return;
    }
    const int64_t page = call.page(call.sequence(token), block);
    const int64_t kv_head = head / call.group;
    for (int i = thread; i < call.width; i += kThreads) {
      query[i] = call.queries.at<const float>(token, head, i);
    }
    __syncthreads();
    if (thread < count) {
      const Line<const Element> key{&call.keys.at<std::byte>(page, kv_head, skipped + thread),
                                    call.keys.strides[3]};
      scores[thread] = chain(query, key, call.width) * call.scale;
    }
    __syncthreads();
    float largest = math::kLowest;
    for (int key = thread % kWarp; key < count; key += kWarp) {
      largest = math::maximum(scores[key], largest);
    }
    largest = warp_max(largest);
    if (thread < count) {
      weights[thread] = math::softmax_weight(scores[thread] - largest);
    }
    __syncthreads();

    float* sums = scratch + task * (kValuesStart + call.width);
    for (int i = thread; i < call.width; i += kThreads) {
      const Line<const Element> values{&call.values.at<std::byte>(page, kv_head, skipped, i),
                                       call.values.strides[2]};
      sums[kValuesStart + i] = chain(weights, values, count);
    }
    if (thread == kThreads - 1) {
      float weight = 0;
      for (int key = 0; key < count; ++key) {
        weight += weights[key];
      }
      sums[0] = largest;
      sums[1] = weight;
    }
  });
}

/// A task is one query, and a thread has a dimension.
__global__ void fold_kernel(int64_t rows, AttentionViews call, const float* scratch) {
  const int64_t heads = call.queries.shape[1];
  for_each_task(rows, [&](int64_t row) {
    const int64_t blocks = ceil_div(call.end_key(row / heads), kPageSize);
    float largest = math::kLowest;
    float weight = 0;
    float value = 0;
#pragma unroll 4
    for (int64_t block = call.first_key(row / heads) / kPageSize; block < blocks; ++block) {
      const float* sums = scratch + (block * rows + row) * (kValuesStart + call.width);
      const auto fold = math::Fold<float>::advance(largest, sums[0]);
      weight = fold(weight, sums[1]);
      value = fold(value, sums[kValuesStart + threadIdx.x]);
    }
    call.output.at<float>(row / heads, row % heads, threadIdx.x) = math::normalise(value, weight);
  });
}

/// Every block that the page table has room for: how many are live is known only on the GPU.
int64_t task_count(const AttentionCall& call) {
  return call.tokens() * call.heads() * (call.max_keys() / kPageSize);
}

int64_t scratch_bytes(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  return task_count(call) * (kValuesStart + call.head_width()) * int64_t{sizeof(float)};
}

void attend(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  const AttentionViews views(call);
  auto* scratch = reinterpret_cast<float*>(kernel_call.scratch);
  launch(kernel_call, call.keys.dtype == DType::kF16 ? block_kernel<Half> : block_kernel<float>,
         {task_count(call), kThreads}, views, scratch);
  launch(kernel_call, fold_kernel, {call.tokens() * call.heads(), dim3(views.width)}, views,
         scratch);
}

}  // namespace

void add_split_attention_kernel(Kernels& kernels) {
  kernels.push_back({.name = "attention_split",
                     .op = Attention::kName,
                     .run = attend,
                     .scratch = scratch_bytes,
                     .max_tokens = kFewTokens});
}

}  // namespace lockstep::cuda
