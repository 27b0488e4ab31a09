// The exact order of a row reduction.
#pragma once

#include <array>

#include "engine/base/portable.h"
#include "engine/ops/orders.h"

namespace lockstep::cpu {

/// `step(lane_sum, i)` gives a lane's sum after it takes in element i.
template <typename Step>
float reduce_row(int64_t width, const Step& step) {
  float total = 0;
  for (int64_t first = 0; first < width; first += kChunk) {
    std::array<float, kReductionLanes> lanes{};
    for (int64_t i = first; i < min64(width, first + kChunk); ++i) {
      lanes[i % kReductionLanes] = step(lanes[i % kReductionLanes], i);
    }
    for (int64_t half = kReductionLanes / 2; half > 0; half /= 2) {
      for (int64_t lane = 0; lane < half; ++lane) {
        lanes[lane] += lanes[lane + half];
      }
    }
    total += lanes[0];
  }
  return total;
}

}  // namespace lockstep::cpu
