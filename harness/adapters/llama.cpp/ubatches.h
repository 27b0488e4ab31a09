// Which tokens of a batch a graph computes. llama.cpp cuts a batch again if its sequences have
// caches of their own or recurrent state, and its callback does not say how.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "harness/adapters/llama.cpp/files.h"
#include "harness/adapters/llama.cpp/tensor.h"

namespace adapter {

class Ubatches {
 public:
  using Indices = std::vector<int64_t>;

  struct Memory {
    bool is_unified = false;  ///< Whether the sequences share one cache of keys and values.
    bool is_recurrent = false;
  };

  /// `rows` outlive it.
  Ubatches(const std::vector<Row>& rows, Memory memory)
      : rows_(rows), memory_(memory), left_(rows.size()) {
    std::iota(left_.begin(), left_.end(), 0);
  }

  /// The rows of the next graph, which embeds these `ids`. Empty from the first cut that is not
  /// understood.
  Indices next(const Snapshot& ids) {
    Indices found =
        memory_.is_unified && !memory_.is_recurrent && have(left_, ids) ? left_ : Indices{};
    const std::vector<Indices> sequences = next_sequences();
    for (size_t count = sequences.size(); count > 0 && found.empty(); --count) {
      Indices equal;
      for (const Indices& sequence : std::span(sequences).first(count)) {
        const int64_t length =
            std::min(std::ssize(sequence), ids.extent(0) / static_cast<int64_t>(count));
        equal.insert(equal.end(), sequence.begin(), sequence.begin() + length);
      }
      found = have(equal, ids) ? equal : found;
    }
    std::erase_if(left_,
                  [&](int64_t row) { return found.empty() || std::ranges::count(found, row) > 0; });
    return found;
  }

 private:
  bool have(const Indices& rows, const Snapshot& ids) const {
    bool same = ids.extent(0) == std::ssize(rows);
    for (int64_t index = 0; index < std::ssize(rows) && same; ++index) {
      same = std::lround(ids.at(index, 0)) == rows_[rows[index]].id;
    }
    return same;
  }

  /// A graph takes equally many tokens of each of these: the first sequence that is left, and each
  /// later one that has the next number. Recurrent sequences that share a cache may have any
  /// number.
  std::vector<Indices> next_sequences() const {
    std::vector<Indices> sequences;
    std::set<int32_t> seen;
    for (const int64_t row : left_) {
      if (memory_.is_unified && memory_.is_recurrent
              ? seen.insert(rows_[row].sequence).second
              : rows_[row].sequence == rows_[left_.front()].sequence + std::ssize(sequences)) {
        std::ranges::copy_if(
            left_, std::back_inserter(sequences.emplace_back()),
            [&](int64_t other) { return rows_[other].sequence == rows_[row].sequence; });
      }
    }
    return sequences;
  }

  const std::vector<Row>& rows_;
  Memory memory_;
  Indices left_;
};

}  // namespace adapter
