// Which pages of the KV cache hold which sequence. The pages themselves are state of the graph.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

class PageTable {
 public:
  /// With enough pages for every sequence to reach `context` positions.
  PageTable(int64_t sequences, int64_t context);

  int64_t sequences() const { return std::ssize(lengths_); }
  int64_t blocks() const { return blocks_; }
  int64_t pages() const { return std::ssize(entries_); }
  int64_t length(int64_t sequence) const { return lengths_[sequence]; }

  /// [sequences, blocks], with -1 past each sequence's last page.
  std::span<const int32_t> entries() const { return entries_; }

  /// Makes a sequence one position longer, and returns that position's cell.
  int32_t append(int64_t sequence);

  /// Frees a sequence's pages. They keep their content, which nothing may read.
  void clear(int64_t sequence);

 private:
  int64_t blocks_;
  std::vector<int64_t> lengths_;
  std::vector<int32_t> entries_;
  std::vector<int32_t> free_pages_;
};

}  // namespace lockstep
