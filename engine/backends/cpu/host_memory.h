// The host's memory, in huge pages wherever that pays.
#pragma once

#include <memory>
#include <mutex>

#include "engine/runtime/device.h"

namespace lockstep::cpu {

/// Null if the machine has no room.
Buffer allocate_host_memory(int64_t bytes);

/// Lays weights that are too small for huge pages of their own side by side in shared ones.
/// Decoding reads every weight for each token, and small pages cost it a miss of the TLB each.
class WeightArena {
 public:
  /// Null if the machine has no room. A shared block is unmapped when its last weight is freed.
  Buffer allocate(int64_t bytes);

 private:
  std::mutex mutex_;
  std::weak_ptr<std::byte> block_;
  int64_t used_ = 0;
};

}  // namespace lockstep::cpu
