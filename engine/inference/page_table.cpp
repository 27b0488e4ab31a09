#include "engine/inference/page_table.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/portable.h"

namespace lockstep {
namespace {

std::vector<int32_t> first_cells(int32_t page, int64_t count) {
  std::vector<int32_t> cells(count);
  std::iota(cells.begin(), cells.end(), static_cast<int32_t>(page * kPageSize));
  return cells;
}

}  // namespace

// A sequence never holds more than `blocks_` pages, so one that lacks a page of its own always
// finds a free or an idle one.
PageTable::PageTable(int64_t sequences, int64_t context)
    : blocks_(blocks_for(sequences, context)),
      sequences_(sequences),
      entries_(sequences * blocks_, -1),
      pages_(entries_.size()),
      free_pages_(entries_.size()) {
  for (Sequence& sequence : sequences_) {
    sequence.tokens.reserve(blocks_ * kPageSize);
  }
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
  idle_pages_.reserve(pages_.size());
}

int64_t PageTable::blocks_for(int64_t sequences, int64_t context) {
  const int64_t blocks = ceil_div(context, kPageSize);
  if (sequences > std::numeric_limits<int32_t>::max() / (blocks * kPageSize)) {
    refuse("{} sequences of {} tokens are more than the 2^31 cells of a KV cache", sequences,
           context);
  }
  return blocks;
}

std::vector<int32_t> PageTable::cells(int64_t sequence, int64_t first, int64_t end) const {
  LOCKSTEP_ASSERT(0 <= first && first <= end && end <= length(sequence));
  std::vector<int32_t> result;
  result.reserve(end - first);
  for (int64_t position = first; position < end; ++position) {
    const int32_t page = entries_[sequence * blocks_ + position / kPageSize];
    result.push_back(static_cast<int32_t>(page * kPageSize + position % kPageSize));
  }
  return result;
}

int32_t PageTable::append(int64_t sequence, Token token) {
  const int64_t position = length(sequence);
  LOCKSTEP_ASSERT(position < blocks_ * kPageSize);
  const int64_t slot = position % kPageSize;
  int32_t& page = entry(sequence, position / kPageSize);
  if (slot == 0) {
    page = take_page(sequence, position / kPageSize);
  }
  sequences_[sequence].tokens.push_back(token);
  const Lineage& source = lineage(sequence);
  if (!source.foreign && position < source.shifted_from.value_or(position + 1)) {
    pages_[page].tokens[slot] = token;
    pages_[page].offered = slot + 1;
  }
  return static_cast<int32_t>(page * kPageSize + slot);
}

void PageTable::clear(int64_t sequence) {
  // From the end, so that no page is taken while one that needs it is still idle.
  for (int64_t block = ceil_div(length(sequence), kPageSize); block-- > 0;) {
    release(entry(sequence, block));
  }
  sequences_[sequence].tokens.clear();
  sequences_[sequence].lineage = {};
}

void PageTable::clear() {
  for (int64_t sequence = 0; sequence < sequences(); ++sequence) {
    drop_pages(sequence, 0);
    sequences_[sequence].tokens.clear();
    sequences_[sequence].lineage = {};
  }
  for (const int32_t page : idle_pages_) {
    withdraw(page, 0);
    free_pages_.push_back(page);
  }
  idle_pages_.clear();
}

void PageTable::assign(int64_t sequence, std::span<const Token> tokens, const Lineage& lineage) {
  clear(sequence);
  if (!tokens.empty()) {
    sequences_[sequence].lineage = lineage;
  }
  for (const Token token : tokens) {
    append(sequence, token);
  }
}

CellMoves PageTable::reuse(int64_t sequence, std::span<const Token> tokens) {
  clear(sequence);
  const Match match = longest_match(tokens);
  if (match.cells == 0) {
    return {};
  }
  const Page& last = pages_[match.page];
  const int64_t partial = match.cells % kPageSize;
  const int64_t shared = last.block * kPageSize + (match.cells - partial);
  for (int32_t page = partial == 0 ? match.page : last.parent; page >= 0;
       page = pages_[page].parent) {
    entry(sequence, pages_[page].block) = page;
    ++pages_[page].users;
  }
  if (last.users == 0 && last.offered == partial) {
    // The sequence goes on where a finished one ended, and may as well do so in its page.
    std::erase(idle_pages_, match.page);
    withdraw(match.page, 0);
    free_pages_.push_back(match.page);
  }
  std::erase_if(idle_pages_, [&](int32_t page) { return pages_[page].users > 0; });

  sequences_[sequence].tokens.assign(tokens.begin(), tokens.begin() + shared);
  CellMoves moves{.from = first_cells(match.page, partial)};
  for (const Token token : tokens.subspan(shared, partial)) {
    moves.to.push_back(append(sequence, token));
  }
  return moves.from == moves.to ? CellMoves{} : moves;
}

CellMoves PageTable::truncate(int64_t sequence, int64_t length) {
  Sequence& state = sequences_[sequence];
  LOCKSTEP_ASSERT(length >= 0 && length <= std::ssize(state.tokens));
  drop_pages(sequence, length);
  state.tokens.resize(length);
  if (length <= state.lineage.shifted_from.value_or(0)) {
    state.lineage = {.foreign = state.lineage.foreign && length > 0};
  }
  return length % kPageSize == 0 ? CellMoves{}
                                 : make_own(sequence, length / kPageSize, length % kPageSize);
}

PageTable::Shift PageTable::shift(int64_t sequence, int64_t keep, int64_t discard) {
  Sequence& state = sequences_[sequence];
  const int64_t remaining = length(sequence) - discard;
  LOCKSTEP_ASSERT(keep >= 0 && discard > 0 && keep < remaining);
  Shift result;
  result.moved.from = cells(sequence, keep + discard, length(sequence));
  result.copied = make_own(sequence, keep / kPageSize, keep % kPageSize);
  for (int64_t block = keep / kPageSize + 1; block * kPageSize < remaining; ++block) {
    make_own(sequence, block, 0);
  }
  drop_pages(sequence, remaining);  // Only now, since the moves still read them.
  state.tokens.erase(state.tokens.begin() + keep, state.tokens.begin() + keep + discard);
  state.lineage.shifted_from = min64(keep, state.lineage.shifted_from.value_or(keep));
  result.moved.to = cells(sequence, keep, remaining);
  return result;
}

/// A page matches if its tokens do, and if the very page that it was computed after matches whole.
/// Of equal matches, that with the lowest last page wins.
PageTable::Match PageTable::longest_match(std::span<const Token> tokens) const {
  std::vector<Match> candidates;
  for (int32_t index = 0; index < pages(); ++index) {
    const Page& page = pages_[index];
    const auto wanted = tokens.subspan(min64(page.block * kPageSize, std::ssize(tokens)));
    const auto offered = std::span(page.tokens).first(page.offered);
    if (const int64_t equal = std::ranges::mismatch(offered, wanted).in1 - offered.begin();
        equal > 0) {
      candidates.push_back({index, equal});
    }
  }
  std::ranges::sort(candidates, {}, [&](const Match& candidate) {
    return std::pair(pages_[candidate.page].block, candidate.page);
  });

  std::vector<bool> whole(pages_.size());
  Match best;
  int64_t longest = 0;
  for (const Match& candidate : candidates) {
    const Page& page = pages_[candidate.page];
    if (page.block > 0 &&
        (!whole[page.parent] || pages_[page.parent].version != page.parent_version)) {
      continue;
    }
    whole[candidate.page] = candidate.cells == kPageSize;
    if (const int64_t end = page.block * kPageSize + candidate.cells; end > longest) {
      longest = end;
      best = candidate;
    }
  }
  return best;
}

int32_t PageTable::take_page(int64_t sequence, int64_t block) {
  if (free_pages_.empty()) {
    LOCKSTEP_ASSERT(!idle_pages_.empty());
    withdraw(idle_pages_.front(), 0);
    free_pages_.push_back(idle_pages_.front());
    idle_pages_.erase(idle_pages_.begin());
  }
  const int32_t index = free_pages_.back();
  free_pages_.pop_back();
  Page& page = pages_[index];
  page.users = 1;
  page.block = block;
  page.parent = block == 0 ? -1 : entry(sequence, block - 1);
  page.parent_version = block == 0 ? 0 : pages_[page.parent].version;
  return index;
}

void PageTable::withdraw(int32_t page, int64_t kept) {
  if (kept < pages_[page].offered) {
    pages_[page].offered = kept;
    ++pages_[page].version;
  }
}

void PageTable::release(int32_t& held) {
  const int32_t page = std::exchange(held, -1);
  if (--pages_[page].users == 0) {
    (pages_[page].offered > 0 ? idle_pages_ : free_pages_).push_back(page);
  }
}

/// Lets go of the pages that `kept` positions do not need, and forgets those that no one else has.
void PageTable::drop_pages(int64_t sequence, int64_t kept) {
  for (int64_t block = ceil_div(kept, kPageSize); block * kPageSize < length(sequence); ++block) {
    int32_t& page = entry(sequence, block);
    if (pages_[page].users == 1) {
      withdraw(page, 0);
    }
    release(page);
  }
}

/// Readies a block for writing after its first `kept` cells.
CellMoves PageTable::make_own(int64_t sequence, int64_t block, int64_t kept) {
  int32_t& page = entry(sequence, block);
  const int32_t before = page;
  if (pages_[before].users == 1) {
    withdraw(before, kept);
    return {};
  }
  release(page);
  page = take_page(sequence, block);
  pages_[page].tokens = pages_[before].tokens;
  pages_[page].offered = kept;
  return {first_cells(before, kept), first_cells(page, kept)};
}

}  // namespace lockstep
