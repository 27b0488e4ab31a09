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
///
/// Values may be narrower than keys, and the result is as wide as they are. `sinks` [heads] is
/// optional: each is the score of one more key, whose value is zero.
struct Attention {
  static constexpr std::string_view kName = "attention";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  /// That of DeepSeek's latent keys.
  static constexpr int64_t kMaxHeadDim = 576;
  enum Input : uint8_t { kQueries, kKeys, kValues, kPositions, kSequenceIds, kPageTable, kSinks };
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
    expect_cache("values", values);
    TensorType narrowed = keys;
    narrowed.shape[3] = values.shape[3] < keys.shape[3] ? values.shape[3] : keys.shape[3];
    expect_type("values", values, narrowed);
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
    return {DType::kF32, {tokens, queries.shape[1], values.shape[3]}};
  }

  TensorType infer(const TensorType& queries, const TensorType& keys, const TensorType& values,
                   const TensorType& positions, const TensorType& sequences,
                   const TensorType& page_table, const TensorType& sinks) const {
    expect_type("sinks", sinks, {DType::kF32, {queries.shape[1]}});
    return infer(queries, keys, values, positions, sequences, page_table);
  }
};

}  // namespace lockstep
