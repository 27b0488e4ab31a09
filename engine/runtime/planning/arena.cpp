#include "engine/runtime/planning/arena.h"

#include <algorithm>

#include "engine/base/portable.h"
#include "engine/runtime/device.h"

namespace lockstep {

int64_t ArenaLayout::reserve(int64_t bytes) {
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  int64_t offset = 0;
  for (const auto& [start, end] : live_) {
    if (offset + size <= start) {
      break;
    }
    offset = end;
  }
  live_[offset] = offset + size;
  peak_ = std::max(peak_, offset + size);
  return offset;
}

}  // namespace lockstep
