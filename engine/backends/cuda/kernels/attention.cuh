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
        sinks(call.has_sinks() ? View(call.sinks) : View()),
        output(call.output),
        scale(call.scale),
        window(static_cast<int>(call.window)),
        group(static_cast<int>(call.group())),
        width(static_cast<int>(call.head_dim())),
        value_width(static_cast<int>(call.value_dim())),
        has_sinks(call.has_sinks()) {}

  // A token sees the keys from its first to before its end.
  __device__ int first_key(int64_t token) const { return max(0, end_key(token) - window); }
  __device__ int end_key(int64_t token) const { return positions.at<const int32_t>(token) + 1; }
  __device__ int sequence(int64_t token) const { return sequences.at<const int32_t>(token); }
  __device__ int64_t page(int64_t sequence, int64_t block) const {
    return page_table.at<const int32_t>(sequence, block);
  }

  /// The largest score and the weight that a head's fold starts from.
  __device__ float2 sums_before_keys(int64_t head) const {
    return has_sinks ? float2{sinks.at<const float>(head), 1} : float2{math::kLowest, 0};
  }

  View queries;
  View keys;
  View values;
  View positions;
  View sequences;
  View page_table;
  View sinks;
  View output;
  float scale;
  int window;
  int group;
  int width;  ///< Of a key.
  int value_width;
  bool has_sinks;
};

/// How many of a sequence's first `keys` lie in a block.
__device__ __forceinline__ int keys_in_block(int keys, int64_t block) {
  return static_cast<int>(max64(0, min64(kPageSize, keys - block * kPageSize)));
}

}  // namespace lockstep::cuda
