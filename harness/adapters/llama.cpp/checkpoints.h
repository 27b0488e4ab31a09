// llama.cpp cannot take tokens out of a recurrent state. As llama-server does, this keeps copies of
// that state, and goes back to one.
#pragma once

#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

#include <llama.h>

namespace adapter {

/// Of one sequence.
class Checkpoints {
 public:
  /// The sequence has `length` tokens. The oldest copies go if all would take more than `budget`
  /// bytes.
  void take(llama_context* context, llama_seq_id sequence, int32_t length, size_t budget) {
    auto state = std::make_shared<State>(llama_state_seq_get_size_ext(context, sequence, kFlags));
    llama_state_seq_get_data_ext(context, state->data(), state->size(), sequence, kFlags);
    by_length_[length] = state;
    while (by_length_.size() > 1 && by_length_.size() * state->size() > budget) {
      by_length_.erase(by_length_.begin());
    }
  }

  /// Puts back the last state of `length` tokens or fewer, and gives its length. That is 0 if there
  /// is none. The caller removes the later keys and values.
  int32_t go_back(llama_context* context, llama_seq_id sequence, int32_t length) {
    by_length_.erase(by_length_.upper_bound(length), by_length_.end());
    if (by_length_.empty()) {
      return 0;
    }
    const auto& [kept, state] = *by_length_.rbegin();
    if (llama_state_seq_set_data_ext(context, state->data(), state->size(), sequence, kFlags) ==
        0) {
      throw std::runtime_error("llama.cpp did not take back a checkpoint that it had saved");
    }
    return kept;
  }

 private:
  using State = std::vector<uint8_t>;
  static constexpr llama_state_seq_flags kFlags = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;

  std::map<int32_t, std::shared_ptr<const State>> by_length_;
};

}  // namespace adapter
