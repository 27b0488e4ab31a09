#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// The gated delta rule. Each head of a sequence has a matrix S [key_dim, value_dim] in `state`,
/// which is recurrent: see is_recurrent(). A token takes these steps:
///
///     S = e^g S;   S += k (beta (v - S^T k))^T;   y = scale S^T q
///
/// Queries and keys are [tokens, key_heads, key_dim], values [tokens, heads, value_dim], and the
/// log decays g and the betas [tokens, heads]. As in GGUF, head h has key head h % key_heads.
struct GatedDeltaNet {
  static constexpr std::string_view kName = "gated_delta_net";
  static constexpr Aliasing kAliasing = Aliasing::kNever;
  static constexpr bool kRecurrent = true;
  static constexpr int64_t kMaxKeyDim = 256;
  enum Input : uint8_t {
    kState,
    kQueries,
    kKeys,
    kValues,
    kLogDecays,
    kBetas,
    kPositions,
    kSequenceIds
  };
  float scale = 1;

  static constexpr void fields(auto& list) { list.required("scale", &GatedDeltaNet::scale); }

  TensorType infer(const TensorType& state, const TensorType& queries, const TensorType& keys,
                   const TensorType& values, const TensorType& log_decays, const TensorType& betas,
                   const TensorType& positions, const TensorType& sequences) const {
    expect_dtype("state", state, DType::kF32);
    expect_rank("state", state, 4);
    const int64_t tokens = queries.shape[0];
    const int64_t heads = state.shape[1];
    expect_rank("queries", queries, 3);
    expect_type("queries", queries, {DType::kF32, {tokens, queries.shape[1], state.shape[2]}});
    expect_type("keys", keys, queries);
    expect_type("values", values, {DType::kF32, {tokens, heads, state.shape[3]}});
    expect_type("log_decays", log_decays, {DType::kF32, {tokens, heads}});
    expect_type("betas", betas, log_decays);
    expect_type("positions", positions, {DType::kI32, {tokens}});
    expect_type("sequences", sequences, positions);
    expect_not_negative("scale", scale);
    if (heads % keys.shape[1] != 0) {
      refuse("{} heads cannot share {} key heads evenly", heads, keys.shape[1]);
    }
    if (state.shape[2] > kMaxKeyDim) {
      refuse("keys of {} values are wider than the limit of {}", state.shape[2], kMaxKeyDim);
    }
    return values;
  }
};

}  // namespace lockstep
