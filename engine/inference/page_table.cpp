#include "engine/inference/page_table.h"

#include <limits>
#include <numeric>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "engine/ops/orders.h"

namespace lockstep {

PageTable::PageTable(int64_t sequences, int64_t context) : blocks_(ceil_div(context, kPageSize)) {
  if (sequences > std::numeric_limits<int32_t>::max() / (blocks_ * kPageSize)) {
    refuse("{} sequences of {} tokens are more than the 2^31 cells of a KV cache", sequences,
           context);
  }
  lengths_.resize(sequences);
  entries_.resize(sequences * blocks_, -1);
  free_pages_.resize(entries_.size());
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
}

int32_t PageTable::append(int64_t sequence) {
  const int64_t position = lengths_[sequence]++;
  LOCKSTEP_ASSERT(position < blocks_ * kPageSize);
  int32_t& page = entries_[sequence * blocks_ + position / kPageSize];
  if (position % kPageSize == 0) {
    page = free_pages_.back();
    free_pages_.pop_back();
  }
  return static_cast<int32_t>(page * kPageSize + position % kPageSize);
}

void PageTable::clear(int64_t sequence) {
  for (int64_t block = 0; block * kPageSize < lengths_[sequence]; ++block) {
    free_pages_.push_back(std::exchange(entries_[sequence * blocks_ + block], -1));
  }
  lengths_[sequence] = 0;
}

}  // namespace lockstep
