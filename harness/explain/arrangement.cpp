#include "harness/explain/arrangement.h"

#include <algorithm>

namespace lockstep {
namespace {

/// Adds a batch to the last stretch if that is even so far and this batch is no larger.
void append_batch(std::vector<Stretch>& stretches, int64_t first, int64_t rows) {
  if (!stretches.empty() && stretches.back().rows % stretches.back().batch == 0 &&
      rows <= stretches.back().batch) {
    stretches.back().rows += rows;
  } else {
    stretches.push_back({first, rows, rows});
  }
}

}  // namespace

Arrangement::Arrangement(std::vector<BatchToken> schedule, SequenceGrouping grouping)
    : schedule_(std::move(schedule)), grouping_(std::move(grouping)) {
  const SessionLimits limits = limits_for(schedule_, std::ssize(schedule_));
  PageTable pages(limits.sequences, limits.context);
  for (const BatchToken& entry : schedule_) {
    if (entry.output) {
      output_rows_.push_back(static_cast<int32_t>(tokens_.size()));
    }
    tokens_.push_back(entry.token);
    positions_.push_back(static_cast<int32_t>(pages.length(entry.sequence)));
    sequences_.push_back(entry.sequence);
    cells_.push_back(pages.append(entry.sequence, entry.token));
  }
  page_table_.assign(pages.entries().begin(), pages.entries().end());
  counts_ = {std::ssize(tokens_), std::ssize(output_rows_), pages.pages(), pages.sequences(),
             pages.blocks()};
}

Tensor Arrangement::input(const ModelInputs& ids, ValueId id) const {
  for (const auto& [known, values] :
       {std::pair(ids.tokens, &tokens_), std::pair(ids.positions, &positions_),
        std::pair(ids.sequences, &sequences_), std::pair(ids.cells, &cells_),
        std::pair(ids.output_rows, &output_rows_)}) {
    if (id == known) {
      return indices(*values);
    }
  }
  LOCKSTEP_ASSERT(id == ids.page_table);
  return indices(page_table_, {counts_.sequences, counts_.blocks});
}

std::vector<Pass> Arrangement::passes(int64_t batch) const {
  const int64_t group = grouping_ ? grouping_(batch) : counts_.sequences;
  std::vector<Pass> passes(ceil_div(counts_.sequences, group));
  for (BatchToken entry : schedule_) {
    Pass& pass = passes[entry.sequence / group];
    pass.first_sequence = static_cast<int32_t>(entry.sequence / group * group);
    entry.sequence -= pass.first_sequence;
    pass.tokens.push_back(entry);
  }
  return passes;
}

std::vector<Stretch> Arrangement::stretches(int64_t batch, int64_t rows, bool paged) const {
  const std::vector<Pass> all = passes(batch);
  const SessionLimits limits = limits_for(all.front().tokens, batch);
  PageTable table(limits.sequences, limits.context);  // Goes through what a session's does.
  std::vector<Stretch> result;
  int64_t token = 0;
  int64_t row = 0;
  for (const Pass& pass : all) {
    std::vector<Stretch> stretches;
    for (int64_t first = 0; first < std::ssize(pass.tokens); first += batch) {
      const auto tokens =
          std::span(pass.tokens).subspan(first, min64(batch, std::ssize(pass.tokens) - first));
      const int64_t count = rows == kOutputs ? std::ranges::count(tokens, true, &BatchToken::output)
                                             : std::ssize(tokens);
      if (count > 0) {
        append_batch(stretches, row, count);
      }
      row += count;
    }
    std::vector<int32_t> pages(table.pages(), -1);
    for (const BatchToken& entry : pass.tokens) {
      pages[table.append(entry.sequence, entry.token) / kPageSize] =
          static_cast<int32_t>(cells_[token++] / kPageSize);
    }
    table.clear();
    for (Stretch& stretch : stretches) {
      if (paged && all.size() > 1) {
        stretch.pages = pages;
        stretch.first_sequence = pass.first_sequence;
      }
      result.push_back(std::move(stretch));
    }
  }
  return result;
}

}  // namespace lockstep
