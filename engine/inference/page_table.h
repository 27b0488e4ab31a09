// Which pages of the KV cache hold which sequence, and which prefixes they can serve. The pages
// themselves are state of the graph, so whatever moves cells tells the caller which.
//
// Sequences share whole pages only. The page that a sequence appends to is always its own, and so
// an evaluation never has to copy one.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/ops/orders.h"
#include "engine/text/tokenizer.h"

namespace lockstep {

/// Cell `from[i]` goes to cell `to[i]`, in this order.
struct CellMoves {
  std::vector<int32_t> from;
  std::vector<int32_t> to;
};

/// What the cells of a sequence depend on besides its tokens. Such cells serve no other prompt.
struct Lineage {
  /// The first position that a shift has changed. Every later one was moved too, or has seen it.
  std::optional<int64_t> shifted_from;
  /// A bounded backend computed them, and the session is exact.
  bool foreign = false;
};

class PageTable {
 public:
  /// With enough pages for every sequence to reach `context` positions.
  PageTable(int64_t sequences, int64_t context);

  /// The blocks() of such a table. Throws an InputError if it would have too many cells.
  static int64_t blocks_for(int64_t sequences, int64_t context);

  int64_t sequences() const { return std::ssize(sequences_); }
  int64_t blocks() const { return blocks_; }
  int64_t pages() const { return std::ssize(entries_); }
  int64_t length(int64_t sequence) const { return std::ssize(tokens(sequence)); }
  std::span<const Token> tokens(int64_t sequence) const { return sequences_[sequence].tokens; }
  const Lineage& lineage(int64_t sequence) const { return sequences_[sequence].lineage; }

  /// [sequences, blocks], with -1 past each sequence's last page.
  std::span<const int32_t> entries() const { return entries_; }

  /// Those of positions [first, end).
  std::vector<int32_t> cells(int64_t sequence, int64_t first, int64_t end) const;

  /// Makes a sequence one position longer, and returns that position's cell. Allocates nothing.
  int32_t append(int64_t sequence, Token token);

  /// Empties a sequence. Its pages serve prefixes until no free page is left. Then those that have
  /// been idle longest are taken, from the end of their sequence.
  void clear(int64_t sequence);
  /// Empties every sequence, and forgets every prefix. Pages keep their content, which nothing may
  /// read.
  void clear();

  /// Clears a sequence, and gives it cells for `tokens` that the caller fills.
  void assign(int64_t sequence, std::span<const Token> tokens, const Lineage& lineage);

  /// Clears a sequence, and gives it the longest prefix of `tokens` that the pages hold.
  [[nodiscard]] CellMoves reuse(int64_t sequence, std::span<const Token> tokens);

  /// What is cut off is forgotten, but for pages that another sequence shares.
  [[nodiscard]] CellMoves truncate(int64_t sequence, int64_t length);

  struct Shift {
    CellMoves copied;  ///< To do first. These keep their positions.
    CellMoves moved;
  };
  /// Drops positions [keep, keep + discard), of which there are some, and which are not the last.
  [[nodiscard]] Shift shift(int64_t sequence, int64_t keep, int64_t discard);

 private:
  struct Sequence {
    std::vector<Token> tokens;
    Lineage lineage;
  };

  struct Page {
    int32_t users = 0;    ///< Sequences.
    int64_t offered = 0;  ///< How many of its first cells may serve a prefix.
    int64_t version = 0;  ///< Rises when an offer is withdrawn, which orphans the pages after it.
    int64_t block = 0;
    int32_t parent = -1;  ///< The page of the block before.
    int64_t parent_version = 0;
    std::array<Token, kPageSize> tokens{};  ///< Of the offered cells.
  };

  /// The last page of a prefix, and the cells of it that belong to the prefix.
  struct Match {
    int32_t page = -1;
    int64_t cells = 0;
  };

  int32_t& entry(int64_t sequence, int64_t block) { return entries_[sequence * blocks_ + block]; }
  Match longest_match(std::span<const Token> tokens) const;
  int32_t take_page(int64_t sequence, int64_t block);
  void withdraw(int32_t page, int64_t kept);
  void release(int32_t& held);
  void drop_pages(int64_t sequence, int64_t kept);
  CellMoves make_own(int64_t sequence, int64_t block, int64_t kept);

  int64_t blocks_;
  std::vector<Sequence> sequences_;
  std::vector<int32_t> entries_;
  std::vector<Page> pages_;
  std::vector<int32_t> free_pages_;  ///< The last is taken first.
  std::vector<int32_t> idle_pages_;  ///< Unused but offered. The first is taken first.
};

}  // namespace lockstep
