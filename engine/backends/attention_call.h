// The operands of an attention call, by name. Whatever reads an index is for the host's memory
// only.
#pragma once

#include <limits>

#include "engine/base/portable.h"
#include "engine/runtime/kernel.h"

namespace lockstep {

struct AttentionCall {
  explicit AttentionCall(const KernelCall& call)
      : queries(call.inputs[Attention::kQueries]),
        keys(call.inputs[Attention::kKeys]),
        values(call.inputs[Attention::kValues]),
        positions(call.inputs[Attention::kPositions]),
        sequences(call.inputs[Attention::kSequenceIds]),
        page_table(call.inputs[Attention::kPageTable]),
        sinks(call.input_count > Attention::kSinks ? call.inputs[Attention::kSinks] : TensorView{}),
        output(call.output),
        scale(call.parameters<Attention>().scale),
        window(call.parameters<Attention>().window) {
    constexpr int64_t kWidest = std::numeric_limits<int32_t>::max();
    window = window > 0 ? min64(window, kWidest) : kWidest;
  }

  int64_t tokens() const { return queries.shape[0]; }
  int64_t heads() const { return queries.shape[1]; }
  int64_t kv_heads() const { return keys.shape[1]; }
  int64_t group() const { return heads() / kv_heads(); }
  int64_t head_dim() const { return queries.shape[2]; }
  int64_t value_dim() const { return values.shape[3]; }
  bool has_sinks() const { return sinks.shape.rank() > 0; }
  /// The most keys that any token can see.
  int64_t max_keys() const { return page_table.shape[1] * kPageSize; }

  // A token sees the keys from its first to before its end.
  int64_t first_key(int64_t token) const { return max64(0, end_key(token) - window); }
  int64_t end_key(int64_t token) const { return int64_t{positions.at<const int32_t>(token)} + 1; }
  int64_t sequence(int64_t token) const { return sequences.at<const int32_t>(token); }
  int64_t page(int64_t token, int64_t block) const {
    return page_table.at<const int32_t>(sequence(token), block);
  }

  /// Whether the cache is laid out as a model's is: keys side by side, and each value dense.
  bool has_native_cache() const {
    return keys.strides[2] == info(keys.dtype).block_bytes && values.has_dense_rows();
  }

  /// Consecutive tokens of one sequence.
  struct Run {
    int64_t first;
    int64_t tokens;
    int64_t keys;  ///< The furthest end of their keys.

    /// The longest from `first` on, among `count` tokens. It asks about tokens in order.
    template <typename SequenceOf, typename VisibleOf>
    static Run find(int64_t first, int64_t count, const SequenceOf& sequence_of,
                    const VisibleOf& visible_of) {
      Run run{first, 0, 0};
      const auto sequence = sequence_of(first);
      for (int64_t token = first; token < count && sequence_of(token) == sequence; ++token) {
        ++run.tokens;
        run.keys = max64(run.keys, visible_of(token));
      }
      return run;
    }
  };

  Run run_from(int64_t first) const {
    return Run::find(
        first, tokens(), [&](int64_t token) { return sequence(token); },
        [&](int64_t token) { return end_key(token); });
  }

  TensorView queries;
  TensorView keys;
  TensorView values;
  TensorView positions;
  TensorView sequences;
  TensorView page_table;
  TensorView sinks;  ///< With no axes if there are none.
  TensorView output;
  float scale;
  int64_t window;  ///< Wider than any sequence, where the op has none.
};

}  // namespace lockstep
