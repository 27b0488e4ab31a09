// Where a schedule's tokens lie: in passes, batches and pages of the cache. The whole schedule in
// one cache is the common form, and each batch size is described against it.
#pragma once

#include <vector>

#include "harness/explain/subject.h"

namespace lockstep {

class Arrangement {
 public:
  Arrangement(std::vector<BatchToken> schedule, SequenceGrouping grouping);

  const std::vector<BatchToken>& schedule() const { return schedule_; }
  const Counts& counts() const { return counts_; }
  std::span<const int32_t> cells() const { return cells_; }

  /// One of the graph's inputs, for the whole schedule.
  Tensor input(const ModelInputs& ids, ValueId id) const;

  std::vector<Pass> passes(int64_t batch) const;

  /// For a node whose rows are kTokens or kOutputs, with the pages if it is `paged`.
  std::vector<Stretch> stretches(int64_t batch, int64_t rows, bool paged) const;

 private:
  std::vector<BatchToken> schedule_;
  SequenceGrouping grouping_;
  Counts counts_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> positions_;
  std::vector<int32_t> sequences_;
  std::vector<int32_t> cells_;
  std::vector<int32_t> page_table_;
  std::vector<int32_t> output_rows_;
};

}  // namespace lockstep
