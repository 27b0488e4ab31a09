#pragma once

#include <string_view>

#include "engine/ops/aliasing.h"
#include "engine/ops/expect.h"

namespace lockstep {

/// The reverse of CacheWrite: y [tokens, kv_heads, head_dim] is what the cache holds in `cells`.
///
/// In a graph y is F32. The kernels also take y in the cache's own type, and then copy its bytes.
struct CacheRead {
  static constexpr std::string_view kName = "cache_read";
  static constexpr Aliasing kAliasing = Aliasing::kNever;

  TensorType infer(const TensorType& cache, const TensorType& cells) const {
    expect_cache("cache", cache);
    expect_type("cells", cells, {DType::kI32, {cells.shape[0]}});
    return {DType::kF32, {cells.shape[0], cache.shape[1], cache.shape[3]}};
  }
};

}  // namespace lockstep
