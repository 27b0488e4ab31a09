// What a cache_write stands for in a trace: each token's stored values, wherever they lie.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "engine/ops/orders.h"
#include "engine/tensor/shape.h"

namespace lockstep {

/// Where one head of a cell starts, in a contiguous cache [pages, kv_heads, 64, head_dim].
inline int64_t cell_offset(const Shape& cache, int64_t cell, int64_t head) {
  return ((cell / kPageSize * cache[1] + head) * kPageSize + cell % kPageSize) * cache.width();
}

/// [cells, kv_heads, head_dim].
template <typename Element>
std::vector<Element> cache_rows(const std::vector<Element>& cache, const Shape& shape,
                                std::span<const int32_t> cells) {
  std::vector<Element> rows;
  for (const int32_t cell : cells) {
    for (int64_t head = 0; head < shape[1]; ++head) {
      const auto first = cache.begin() + cell_offset(shape, cell, head);
      rows.insert(rows.end(), first, first + shape.width());
    }
  }
  return rows;
}

}  // namespace lockstep
