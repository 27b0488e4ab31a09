// Byte-pair encoding proper: joining neighbouring tokens by a ranked list of rules.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/text/flat_map.h"
#include "engine/text/tokenizer.h"

namespace lockstep {

class Vocabulary;

struct Merge {
  uint32_t rank;
  Token result;
};

class MergeTable {
 public:
  MergeTable() = default;
  /// `rules` are "left right", the most urgent first. Both parts and their sum must be tokens.
  MergeTable(const std::vector<std::string>& rules, const Vocabulary& vocabulary);

  void add(Token left, Token right, Merge merge);

  /// Null if the two do not join.
  const Merge* find(Token left, Token right) const;

 private:
  FlatMap<uint64_t, Merge> merges_;
};

/// Merges one word after another, and keeps its buffers between them.
class WordMerger {
 public:
  /// Positions have 32 bits, which halves the memory that a long word takes.
  static constexpr int64_t kLongestWord = int64_t{1} << 30;

  explicit WordMerger(const MergeTable& table) : table_(table) {}

  /// Adds to the end of the word.
  void push(Token token);

  /// Joins the pair of lowest rank, the leftmost of equals, until none is left, in O(n log n).
  /// Appends what remains to `tokens` and begins a new word.
  void finish(std::vector<Token>& tokens);

 private:
  /// A node of a linked list. One that was joined to its left neighbour has no token.
  struct Symbol {
    Token token;
    int32_t previous;
    int32_t next;
  };

  struct Candidate {
    uint32_t rank;
    int32_t position;

    bool operator>(const Candidate& other) const {
      return rank != other.rank ? rank > other.rank : position > other.position;
    }
  };

  const Merge* merge_at(int32_t position) const;
  void propose(int32_t position);
  void join(int32_t position, Token result);

  const MergeTable& table_;
  std::vector<Symbol> symbols_;
  std::vector<Candidate> heap_;  ///< Includes pairs that have changed since they were proposed.
};

}  // namespace lockstep
