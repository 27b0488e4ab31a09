#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// Stores x [tokens, kv_heads, head_dim] in the cache, rounded to its type: token t goes to slot
/// cells[t] % 64 of page cells[t] / 64. No two tokens have the same cell. The result is the cache,
/// so whatever reads it comes after the write.
///
/// In a graph x is F32. The kernels also take x in the cache's own type, and then copy its bytes.
struct CacheWrite {
  static constexpr std::string_view kName = "cache_write";
  static constexpr Aliasing kAliasing = Aliasing::kAlways;

  TensorType infer(const TensorType& cache, const TensorType& x, const TensorType& cells) const {
    expect_cache("cache", cache);
    expect_type("x", x, {DType::kF32, {x.shape[0], cache.shape[1], cache.shape[3]}});
    expect_type("cells", cells, {DType::kI32, {x.shape[0]}});
    return cache;
  }
};

}  // namespace lockstep
