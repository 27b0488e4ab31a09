#include "engine/inference/page_table.h"

#include <algorithm>
#include <numeric>

#include <gmock/gmock.h>

#include "engine/base/portable.h"
#include "engine/math/random.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using Tokens = std::vector<Token>;

Tokens counting(Token first, int64_t count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

int64_t hit(PageTable& table, int64_t sequence, const Tokens& tokens) {
  std::ignore = table.reuse(sequence, tokens);
  return table.length(sequence);
}

TEST(PageTable, GivesAPlainRunItsPagesInOrderAndTheNextInReverse) {
  PageTable table(2, 128);
  table.assign(1, counting(0, 65), {});
  table.assign(0, counting(0, 1), {});
  EXPECT_THAT(table.entries(), ElementsAre(2, -1, 0, 1));
  table.clear();
  table.assign(0, counting(0, 128), {});
  table.assign(1, counting(0, 128), {});
  EXPECT_THAT(table.entries(), ElementsAre(1, 0, 2, 3));
}

TEST(PageTable, SharesWholePagesAndCopiesTheRest) {
  PageTable table(2, 192);
  table.assign(0, counting(0, 150), {});
  const CellMoves moves = table.reuse(1, counting(0, 130));
  EXPECT_THAT(table.entries(), ElementsAre(0, 1, 2, 0, 1, 3));
  EXPECT_THAT(moves.from, ElementsAre(128, 129));
  EXPECT_THAT(moves.to, ElementsAre(192, 193));
}

TEST(PageTable, GoesOnInTheLastPageOfAFinishedSequence) {
  PageTable table(2, 192);
  table.assign(0, counting(0, 70), {});
  table.clear(0);
  EXPECT_TRUE(table.reuse(1, counting(0, 100)).from.empty());
  EXPECT_THAT(table.entries(), ElementsAre(-1, -1, -1, 0, 1, -1));
  EXPECT_EQ(table.length(1), 70);
}

TEST(PageTable, EvictsTheOldestSequenceFirstAndFromItsEnd) {
  const auto left_after = [](int64_t pages_needed, Token first) {
    PageTable table(1, 5 * kPageSize);
    table.assign(0, counting(0, 128), {});
    table.assign(0, counting(1000, 128), {});
    table.assign(0, counting(2000, pages_needed * kPageSize), {});
    return hit(table, 0, counting(first, 128));
  };
  const auto both = [&](int64_t pages) {
    return std::pair(left_after(pages, 0), left_after(pages, 1000));
  };
  EXPECT_THAT(both(1), testing::Pair(128, 128));
  EXPECT_THAT(both(2), testing::Pair(64, 128));
  EXPECT_THAT(both(3), testing::Pair(0, 128));
  EXPECT_THAT(both(4), testing::Pair(0, 64));
}

TEST(PageTable, DoesNotTakeAPageThatWasComputedAfterOtherTokens) {
  PageTable table(2, 128);
  Tokens tokens = counting(0, 128);
  table.assign(0, tokens, {});
  table.clear(0);
  // The first page is written again in place, and the second still hangs on it.
  ASSERT_EQ(hit(table, 0, counting(0, 64)), 64);
  ASSERT_TRUE(table.truncate(0, 63).from.empty());
  table.append(0, tokens[63] = 999);
  EXPECT_EQ(hit(table, 1, tokens), 64);
}

/// The table beside the simplest thing that does its job: each sequence has a list of its own.
/// A cell's content is a hash of all that a real one would depend on.
class PageTableTwin {
 public:
  static constexpr int64_t kSlots = 4;
  static constexpr int64_t kContext = 4 * kPageSize;

  explicit PageTableTwin(uint64_t seed) : random_(seed, "pages") {}

  int64_t pages_hit = 0;
  int64_t cells_copied = 0;

  void step() {
    const int64_t slot = random_.below(kSlots);
    const int64_t choice = random_.below(100);
    if (choice < 40) {
      grow(slot);
    } else if (choice < 65) {
      reuse(slot);
    } else if (choice < 78) {
      truncate(slot);
    } else if (choice < 88) {
      shift(slot);
    } else if (choice < 99) {
      table_.clear(slot);
      lists_[slot].clear();
    } else {
      table_.clear();
      lists_ = {};
      ASSERT_EQ(hit(table_, slot, prompt()), 0);
    }
    check();
  }

 private:
  struct Cell {
    Token token;
    uint64_t content;
    bool moved = false;
  };
  using List = std::vector<Cell>;

  static Cell next_cell(const List& list, Token token) {
    return {token, math::mix((list.empty() ? 0 : list.back().content) + token + 1),
            !list.empty() && list.back().moved};
  }

  /// Often at or beside the end of a page.
  int64_t up_to(int64_t limit) {
    const int64_t any = random_.below(limit + 1);
    const int64_t edge = round_up(any, kPageSize) + random_.below(3) - 1;
    return random_.below(2) == 0 ? any : std::clamp<int64_t>(edge, 0, limit);
  }

  /// Mostly zeros, so that long prefixes are common, and equal pages follow unequal ones.
  Token token() { return random_.below(90) == 0 ? 1 : 0; }

  Tokens prompt() {
    Tokens tokens(up_to(kContext));
    const List& other = lists_[random_.below(kSlots)];
    const size_t common = up_to(std::ssize(other));
    for (size_t index = 0; index < tokens.size(); ++index) {
      tokens[index] = index < common ? other[index].token : token();
    }
    return tokens;
  }

  void apply(const CellMoves& moves, uint64_t turn = 0) {
    ASSERT_EQ(moves.from.size(), moves.to.size());
    for (size_t index = 0; index < moves.from.size(); ++index) {
      memory_.at(moves.to[index]) = memory_.at(moves.from[index]) + turn;
    }
    cells_copied += turn == 0 ? std::ssize(moves.from) : 0;
  }

  void grow(int64_t slot) {
    List& list = lists_[slot];
    for (const int64_t end = up_to(kContext); std::ssize(list) < end;) {
      list.push_back(next_cell(list, token()));
      memory_.at(table_.append(slot, list.back().token)) = list.back().content;
    }
  }

  void reuse(int64_t slot) {
    const Tokens tokens = prompt();
    int64_t live = 0;
    for (const List& list : lists_) {
      const auto serves = [](const Cell& cell, Token wanted) {
        return !cell.moved && cell.token == wanted;
      };
      live = max64(live, std::ranges::mismatch(list, tokens, serves).in1 - list.begin());
    }
    apply(table_.reuse(slot, tokens));
    ASSERT_GE(table_.length(slot), live);
    List& list = lists_[slot] = {};
    while (std::ssize(list) < table_.length(slot)) {
      list.push_back(next_cell(list, tokens.at(list.size())));
    }
    pages_hit += std::ssize(list) / kPageSize;
  }

  void truncate(int64_t slot) {
    lists_[slot].resize(up_to(std::ssize(lists_[slot])));
    apply(table_.truncate(slot, std::ssize(lists_[slot])));
  }

  void shift(int64_t slot) {
    List& list = lists_[slot];
    if (list.size() < 2) {
      return;
    }
    const int64_t keep = up_to(std::ssize(list) - 2);
    const int64_t discard = 1 + up_to(std::ssize(list) - keep - 2);
    const PageTable::Shift moves = table_.shift(slot, keep, discard);
    apply(moves.copied);
    apply(moves.moved, discard);
    list.erase(list.begin() + keep, list.begin() + keep + discard);
    for (Cell& cell : std::span(list).subspan(keep)) {
      cell = {cell.token, cell.content + discard, true};
    }
  }

  void check() {
    for (int64_t slot = 0; slot < kSlots; ++slot) {
      const List& list = lists_[slot];
      ASSERT_TRUE(std::ranges::equal(table_.tokens(slot), list, {}, {}, &Cell::token));
      ASSERT_EQ(table_.lineage(slot).shifted_from.has_value(), !list.empty() && list.back().moved);
      const auto content = [&](int32_t cell) { return memory_.at(cell); };
      ASSERT_TRUE(std::ranges::equal(table_.cells(slot, 0, std::ssize(list)), list, {}, content,
                                     &Cell::content));
      const auto entries = table_.entries().subspan(slot * table_.blocks(), table_.blocks());
      ASSERT_EQ(std::ranges::count(entries, -1),
                table_.blocks() - ceil_div(std::ssize(list), kPageSize));
    }
  }

  math::Random random_;
  PageTable table_{kSlots, kContext};
  std::vector<uint64_t> memory_ = std::vector<uint64_t>(kSlots * kContext);
  std::array<List, kSlots> lists_;
};

TEST(PageTable, HoldsWhatSeparateListsHoldUnderRandomUse) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    PageTableTwin twin(seed);
    for (int step = 0; step < 2000; ++step) {
      ASSERT_NO_FATAL_FAILURE(twin.step()) << "seed " << seed << ", step " << step;
    }
    EXPECT_GT(twin.pages_hit, 100);
    EXPECT_GT(twin.cells_copied, 1000);
  }
}

}  // namespace
}  // namespace lockstep
