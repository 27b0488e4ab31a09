// Attention for few tokens, split over keys. One kernel writes out each block's sums and never
// merges any; a second folds them from the left. So the split changes no bit.
#include "engine/backends/cuda/kernels/pages.cuh"

namespace lockstep::cuda {
namespace {

/// With this few queries, the tiled kernel leaves most of a GPU idle.
constexpr int kMostTokens = 64;

constexpr int kMostWarps = 8;
constexpr int kFewestWarps = 4;  ///< Warps that have no query still help to copy.

/// A block's sums lie in the scratch as its maximum, its weight, and then its values.
struct BlockSums {
  static constexpr int kValuesStart = 2;

  __device__ float* at(int64_t block, int64_t row) const {
    return data + (block * rows + row) * (kValuesStart + width);
  }

  float* data;
  int64_t first_token;
  int64_t rows;  ///< The tokens from the first on, times heads.
  int width;
};

template <typename Cut>
struct Shared {
  typename Cut::Slab slabs[2];
  struct alignas(16) Own {
    float query[Cut::kWidth];
    float weights[kPageSize];
  } warps[kMostWarps];
};

/// One warp's work on one query: a lane has two keys, and then a few dimensions of each slab.
template <typename Cut>
struct Query {
  using Element = typename Cut::Element;
  using Slab = typename Cut::Slab;

  /// Leaves the weights of keys [first, end) in shared memory, and returns their largest score.
  __device__ __forceinline__ float weigh(PageReader<Cut>& pages, int first, int end) const {
    const int key = 2 * static_cast<int>(threadIdx.x);
    float dots[2] = {};
#pragma unroll 1
    for (int start = 0; start < Cut::kWidth; start += Cut::kDimensions) {
      pages.take([&](const Slab& slab) {
        const int lines = active ? min(Cut::kDimensions, call.width - start) : 0;
#pragma unroll 16
        for (int line = 0; line < lines; ++line) {
          const auto pair = widen_pack(pack_at<2>(&slab.keys[line][key]));
          dots[0] = math::fma(own.query[start + line], pair.values[0], dots[0]);
          dots[1] = math::fma(own.query[start + line], pair.values[1], dots[1]);
        }
      });
    }
    float largest = math::kLowest;
    for (int i = 0; i < 2; ++i) {
      dots[i] *= call.scale;
      largest = key + i >= first && key + i < end ? math::maximum(dots[i], largest) : largest;
    }
    largest = warp_max(largest);
    for (int i = 0; i < 2; ++i) {
      own.weights[key + i] = math::softmax_weight(dots[i] - largest);
    }
    return largest;
  }

  __device__ __forceinline__ void attend(PageReader<Cut>& pages, int first, int end,
                                         float* sums) const {
    constexpr int kOwn = Cut::kDimensions / kWarp;
    const float largest = weigh(pages, first, end);
#pragma unroll 1
    for (int start = 0; start < Cut::kWidth; start += Cut::kDimensions) {
      pages.take([&](const Slab& slab) {
        if (!active || start >= call.value_width) {
          return;
        }
        const int dimension = static_cast<int>(threadIdx.x) * kOwn;
        float weight = 0;
        float values[kOwn] = {};
#pragma unroll 8
        for (int key = first; key < end; ++key) {
          const auto some = widen_pack(pack_at<kOwn>(&slab.values[key][dimension]));
          weight += own.weights[key];
          for (int i = 0; i < kOwn; ++i) {
            values[i] = math::fma(own.weights[key], some.values[i], values[i]);
          }
        }
        for (int i = 0; i < kOwn; ++i) {
          if (start + dimension + i < call.value_width) {
            sums[BlockSums::kValuesStart + start + dimension + i] = values[i];
          }
        }
        if (start + dimension == 0) {
          sums[0] = largest;
          sums[1] = weight;
        }
      });
    }
  }

  const AttentionViews& call;
  typename Shared<Cut>::Own& own;
  bool active;
};

/// A unit is one token's queries of one KV head, or a part of them: a query for each warp. A task
/// is a stripe of a unit's blocks. The size of the scratch keeps these counts within 32 bits.
struct Split {
  unsigned parts;  ///< Of a KV head's queries.
  unsigned units;
  int stripes;
};

/// With more registers than this bound allows, decoding from a long context is slower.
template <typename Cut>
__global__ void __launch_bounds__(kMostWarps* kWarp, Cut::kWidth <= 256 ? 4 : 3)
    block_kernel(int64_t tasks, const __grid_constant__ AttentionViews call, Split split,
                 BlockSums sums) {
  auto& shared = *shared_memory<Shared<Cut>>();
  const auto kv_heads = static_cast<unsigned>(call.keys.shape[1]);
  const int stripes = split.stripes;
  for_each_task_without_waiting(tasks, [&](int64_t task) {
    const unsigned stripe = static_cast<unsigned>(task) / split.units;
    const unsigned unit = static_cast<unsigned>(task) % split.units;
    const int64_t token = sums.first_token + unit / split.parts / kv_heads;
    const auto kv_head = static_cast<int>(unit / split.parts % kv_heads);
    const auto member = static_cast<int>(unit % split.parts * blockDim.y + threadIdx.y);
    const int64_t head = int64_t{kv_head} * call.group + member;
    const Query<Cut> query{call, shared.warps[threadIdx.y], member < call.group};
    wait_for_prior_kernels();

    // These loads are in flight together with those that find the first page.
    float held[Cut::kWidth / kWarp];
#pragma unroll
    for (int step = 0; step < Cut::kWidth / kWarp; ++step) {
      const int i = step * kWarp + static_cast<int>(threadIdx.x);
      held[step] =
          query.active && i < call.width ? call.queries.at<const float>(token, head, i) : 0;
    }
    const int first_key = call.first_key(token);
    const PageWalk walk{call.sequence(token), kv_head,
                        static_cast<int>(first_key / kPageSize + stripe), stripes,
                        call.end_key(token)};
    if (!walk.has(walk.first)) {
      return;
    }
    PageReader<Cut> pages(call, walk, shared.slabs);
#pragma unroll
    for (int step = 0; step < Cut::kWidth / kWarp; ++step) {
      query.own.query[step * kWarp + threadIdx.x] = held[step];
    }
    for (int block = walk.first; walk.has(block); block += stripes) {
      query.attend(pages, keys_in_block(first_key, block), keys_in_block(walk.end_key, block),
                   sums.at(block, (token - sums.first_token) * call.queries.shape[1] + head));
    }
  });
}

/// The fold of this lane's block, where each lane has the one after its neighbour's. A maximum is
/// the same in any order, but for the sign of a zero, which no factor shows.
__device__ __forceinline__ math::Fold<float> fold_of_lane(float& largest, float own) {
  float through = math::maximum(own, largest);
  for (int distance = 1; distance < kWarp; distance *= 2) {
    through = math::maximum(__shfl_up_sync(kAllLanes, through, distance), through);
  }
  const float below = __shfl_up_sync(kAllLanes, through, 1);
  float before = threadIdx.x == 0 ? largest : below;
  largest = __shfl_sync(kAllLanes, through, kWarp - 1);
  return math::Fold<float>::advance(before, own);
}

/// Calls `visit(i)` for each i below `count`, which is at most 32. Each i is a constant, and a
/// small count jumps over most of the code.
template <typename Visit>
__device__ __forceinline__ void for_each_below(int count, const Visit& visit) {
  constexpr int kTogether = 4;
#pragma unroll
  for (int first = 0; first < kWarp; first += kTogether) {
    if (first >= count) {
      return;
    }
#pragma unroll
    for (int i = first; i < first + kTogether; ++i) {
      if (i < count) {
        visit(i);
      }
    }
  }
}

/// A task is one query, and a thread has a dimension. A warp takes 32 blocks at a time.
__global__ void __launch_bounds__(Attention::kMaxHeadDim)
    fold_kernel(int64_t rows, const __grid_constant__ AttentionViews call, BlockSums sums) {
  const int64_t heads = call.queries.shape[1];
  const int dimension =
      min(call.value_width - 1, static_cast<int>(threadIdx.y * kWarp + threadIdx.x));
  for_each_task_without_waiting(rows, [&](int64_t row) {
    const int64_t token = sums.first_token + row / heads;
    float& output = call.output.at<float>(token, row % heads, dimension);
    // No kernel writes positions.
    const int64_t start = call.first_key(token) / kPageSize;
    const int64_t end = ceil_div(call.end_key(token), kPageSize);
    wait_for_prior_kernels();
    const float2 before = call.sums_before_keys(row % heads);
    float largest = before.x;
    float weight = before.y;
    float value = 0;
    for (int64_t first = start; first < end; first += kWarp) {
      const auto count = static_cast<int>(min64(kWarp, end - first));
      const float* own = sums.at(first + min(count - 1, static_cast<int>(threadIdx.x)), row);
      const float2 block{own[0], own[1]};
      const float* values = sums.at(first, row) + BlockSums::kValuesStart + dimension;
      const int64_t stride = sums.at(1, 0) - sums.data;
      float held[kWarp] = {};
      for_each_below(count, [&](int i) { held[i] = values[i * stride]; });
      const math::Fold<float> folds = fold_of_lane(largest, block.x);
      for_each_below(count, [&](int i) {
        const math::Fold<float> fold{__shfl_sync(kAllLanes, folds.keep, i),
                                     __shfl_sync(kAllLanes, folds.take, i)};
        weight = fold(weight, __shfl_sync(kAllLanes, block.y, i));
        value = fold(value, held[i]);
      });
    }
    if (threadIdx.y * kWarp + threadIdx.x < call.value_width) {
      output = math::normalise(value, weight);
    }
  });
}

/// For every block that the page table has room for: how many are live is known only on the GPU.
int64_t bytes_per_token(const AttentionCall& call) {
  return call.heads() * (call.max_keys() / kPageSize) *
         (BlockSums::kValuesStart + call.value_dim()) * int64_t{sizeof(float)};
}

/// In a long context the scratch holds only some tokens, so they run in several passes.
int64_t tokens_at_once(const AttentionCall& call) {
  constexpr int64_t kBudget = 128 << 20;
  constexpr int64_t kFewest = 8;
  return min64(call.tokens(), max64(kFewest, kBudget / bytes_per_token(call)));
}

int64_t scratch_bytes(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  return tokens_at_once(call) * bytes_per_token(call);
}

/// Enough stripes to fill the GPU once. If that would load it unevenly, several times as many.
int64_t stripes_for(int64_t units, const GpuProperties& gpu) {
  constexpr int64_t kBlocksPerSm = 6;
  constexpr int64_t kWaves = 4;
  const int64_t room = gpu.sm_count * kBlocksPerSm;
  return units * kWaves <= room ? room / units : ceil_div(kWaves * room, units);
}

template <typename Cut>
void attend_as(const KernelCall& kernel_call, const AttentionCall& call) {
  const AttentionViews views(call);
  const int64_t parts = ceil_div(call.group(), kMostWarps);
  const int64_t warps = max64(kFewestWarps, ceil_div(call.group(), parts));
  // nvcc 12.0 does not see its use in the braces below.
  [[maybe_unused]] const size_t shared_bytes =
      sizeof(Shared<Cut>) - (kMostWarps - warps) * sizeof(typename Shared<Cut>::Own);
  for (int64_t first = 0; first < call.tokens(); first += tokens_at_once(call)) {
    const int64_t tokens = min64(tokens_at_once(call), call.tokens() - first);
    const BlockSums sums{reinterpret_cast<float*>(kernel_call.scratch), first,
                         tokens * call.heads(), views.value_width};
    const int64_t units = tokens * call.kv_heads() * parts;
    const int64_t stripes =
        min64(call.max_keys() / kPageSize, stripes_for(units, gpu_of(kernel_call)));
    const Split split{static_cast<unsigned>(parts), static_cast<unsigned>(units),
                      static_cast<int>(stripes)};
    launch(kernel_call, block_kernel<Cut>, {units * stripes, dim3(kWarp, warps), shared_bytes},
           views, split, sums);
    launch(kernel_call, fold_kernel, {sums.rows, dim3(kWarp, ceil_div(views.value_width, kWarp))},
           views, sums);
  }
}

void attend(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  with_page_cut(call, [&](auto cut) { attend_as<decltype(cut)>(kernel_call, call); });
}

}  // namespace

void add_split_attention_kernel(Kernels& kernels) {
  kernels.push_back({.name = "attention_split",
                     .op = Attention::kName,
                     .run = attend,
                     .scratch = scratch_bytes,
                     .max_tokens = kMostTokens});
}

}  // namespace lockstep::cuda
