// The operands of an attention call, as a kernel takes them.
#pragma once

#include "engine/backends/attention_call.h"
#include "engine/backends/cuda/kernels/reduce.cuh"
#include "engine/tensor/half.h"

namespace lockstep::cuda {

struct AttentionViews {
  explicit AttentionViews(const AttentionCall& call)
      : queries(call.queries),
        keys(call.keys),
        values(call.values),
        positions(call.positions),
        sequences(call.sequences),
        page_table(call.page_table),
        output(call.output),
        scale(call.scale),
        window(static_cast<int>(call.window)),
        group(static_cast<int>(call.group())),
        width(static_cast<int>(call.head_dim())) {}

  // A token sees the keys from its first to before its end.
  __device__ int first_key(int64_t token) const { return max(0, end_key(token) - window); }
  __device__ int end_key(int64_t token) const { return positions.at<const int32_t>(token) + 1; }
  __device__ int sequence(int64_t token) const { return sequences.at<const int32_t>(token); }
  __device__ int64_t page(int64_t sequence, int64_t block) const {
    return page_table.at<const int32_t>(sequence, block);
  }

  View queries;
  View keys;
  View values;
  View positions;
  View sequences;
  View page_table;
  View output;
  float scale;
  int window;
  int group;
  int width;
};

/// How many of a sequence's first `keys` lie in a block.
__device__ __forceinline__ int keys_in_block(int keys, int64_t block) {
  return static_cast<int>(max64(0, min64(kPageSize, keys - block * kPageSize)));
}

}  // namespace lockstep::cuda
