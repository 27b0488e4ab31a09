// What keys should be after context shifts: as first stored, and turned once, in float64, from the
// position that they had then to the one that they have now.
#pragma once

#include <vector>

#include "engine/models/model.h"
#include "reference/oracle/truth.h"

namespace lockstep {

struct KeyMove {
  int32_t from = 0;
  int32_t to = 0;
  int32_t shifts = 0;  ///< Each of which rounded the key again.
};

/// `keys` is F32 [moves, kv_heads, head_dim], of a layer that has RoPE.
oracle::Truth shifted_keys(const Model& model, int layer, const std::vector<float>& keys,
                           const std::vector<KeyMove>& moves, ThreadPool& pool);

}  // namespace lockstep
