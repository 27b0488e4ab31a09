// Offsets in one buffer for pieces that come and go.
#pragma once

#include <cstdint>
#include <map>

namespace lockstep {

class ArenaLayout {
 public:
  /// The lowest aligned offset at which `bytes` fit.
  int64_t reserve(int64_t bytes);
  void release(int64_t offset) { live_.erase(offset); }

  /// The size of a buffer that holds every piece reserved so far.
  int64_t peak() const { return peak_; }

 private:
  std::map<int64_t, int64_t> live_;  ///< From the start of each piece to its end.
  int64_t peak_ = 0;
};

}  // namespace lockstep
