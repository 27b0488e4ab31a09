#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"
#include "engine/ops/orders.h"

namespace lockstep {

/// Causal attention of queries [tokens, heads, head_dim] over a paged cache. Token t sees keys 0
/// to positions[t] of its own sequence, key p being in slot p % 64 of page
/// page_table[sequences[t], p / 64]. Consecutive heads share a KV head. A token at position -1 sees
/// nothing, and gives zeros.
struct Attention {
  static constexpr std::string_view kName = "attention";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  /// A score is one chunk of a float matmul.
  static constexpr int64_t kMaxHeadDim = kChunk;
  enum Input : uint8_t { kQueries, kKeys, kValues, kPositions, kSequenceIds, kPageTable };
  float scale = 1;
  int64_t window = 0;  ///< If positive, a token sees only this many keys, its own the last.

  static constexpr void fields(auto& list) {
    list.required("scale", &Attention::scale);
    list.required("window", &Attention::window);
  }

  TensorType infer(const TensorType& queries, const TensorType& keys, const TensorType& values,
                   const TensorType& positions, const TensorType& sequences,
                   const TensorType& page_table) const {
    const int64_t tokens = queries.shape[0];
    expect_cache("keys", keys);
    expect_type("values", values, keys);
    expect_type("queries", queries, {DType::kF32, {tokens, queries.shape[1], keys.shape[3]}});
    expect_type("positions", positions, {DType::kI32, {tokens}});
    expect_type("sequences", sequences, {DType::kI32, {tokens}});
    expect_dtype("page_table", page_table, DType::kI32);
    expect_rank("page_table", page_table, 2);
    expect_not_negative("scale", scale);
    expect_not_negative("window", static_cast<double>(window));
    if (queries.shape[1] % keys.shape[1] != 0) {
      refuse("{} heads cannot share {} KV heads evenly", queries.shape[1], keys.shape[1]);
    }
    if (keys.shape[3] > kMaxHeadDim) {
      refuse("heads of {} values are wider than the limit of {}", keys.shape[3], kMaxHeadDim);
    }
    return queries;
  }
};

}  // namespace lockstep
