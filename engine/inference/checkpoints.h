// Which tokens each checkpoint of a hybrid model's recurrent state stands for. The states
// themselves are RecurrentCache's, so whatever takes a checkpoint tells the caller which to fill.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/text/tokenizer.h"

namespace lockstep {

class Checkpoints {
 public:
  enum class Kind : uint8_t {
    kLasting,
    kRolling,  ///< It replaces the last such checkpoint of its sequence.
  };

  struct Match {
    int64_t index = -1;
    int64_t length = 0;
  };

  /// Reserves all its memory.
  Checkpoints(int64_t count, int64_t context);

  int64_t count() const { return std::ssize(entries_); }

  /// The checkpoint that is to hold the state after `tokens`: a free one, or else the one unused
  /// for longest. Nothing if there is no need or no room. A `foreign` state serves its own sequence
  /// alone.
  std::optional<int64_t> take(int32_t sequence, std::span<const Token> tokens, Kind kind,
                              bool foreign);

  /// The checkpoint with the longest prefix of `tokens` that may serve this sequence.
  Match find(int32_t sequence, std::span<const Token> tokens);

  /// Its checkpoints stay for other sequences, unless they are foreign.
  void release(int32_t sequence);
  void clear();

 private:
  static constexpr int32_t kNobody = -1;

  struct Entry {
    std::vector<Token> tokens;  ///< Empty if it is free.
    int32_t owner = kNobody;    ///< Of a rolling or a foreign one.
    bool foreign = false;
    int64_t last_use = 0;

    void forget();
  };

  std::vector<Entry> entries_;
  int64_t clock_ = 0;
};

}  // namespace lockstep
