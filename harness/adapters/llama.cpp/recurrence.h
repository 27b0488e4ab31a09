// Convolutions and delta nets, in the protocol's terms. A graph shows their state only before its
// first token, so a token's operands include those of its sequence's earlier tokens in that graph.
#pragma once

#include <cmath>

#include "harness/adapters/llama.cpp/files.h"

namespace adapter {

/// By name, since older builds have no such op.
inline bool is_delta_net(const ggml_tensor* node) {
  return std::string_view(ggml_op_name(node->op)) == "GATED_DELTA_NET";
}

/// [width, heads, tokens] of a delta net's result, in which the new states follow the tokens.
inline Snapshot delta_net_output(const ggml_tensor* node) {
  const int64_t* values = node->src[2]->ne;
  return Snapshot(node).reshaped({values[0], values[1], values[2] * values[3], 1});
}

/// A node's inputs from before it ran.
class RecurrentCapture {
 public:
  /// Not a delta net with a decay for each row of its state, or with several states a sequence.
  static bool knows(const ggml_tensor* node) {
    if (!is_delta_net(node)) {
      return node->op == GGML_OP_SSM_CONV && node->src[2] == nullptr;
    }
    const int64_t* values = node->src[kValues]->ne;
    return node->src[kInputs] == nullptr && node->src[kLogDecays]->ne[0] == 1 &&
           node->src[kQueries]->ne[3] == values[3] && ggml_is_contiguous(node->src[kState]) &&
           ggml_nelements(node->src[kState]) == values[0] * values[0] * values[1] * values[3];
  }

  explicit RecurrentCapture(const ggml_tensor* node)
      : is_delta_net_(is_delta_net(node)),
        length_(is_delta_net_ ? node->src[kValues]->ne[2] : node->ne[1]) {
    for (size_t index = 0; index < inputs_.size() && node->src[index] != nullptr; ++index) {
      const Snapshot input(node->src[index]);
      inputs_[index] = is_delta_net_ && index != kState ? input.merged(2) : input;
    }
  }

  /// `entry` has the node's name, op and layer. `row` counts over all sequences, and its token
  /// stands at `position`.
  void add_to(TensorFile& file, Json entry, const Snapshot& output, int axis, int64_t row,
              int32_t position) const {
    const int64_t earlier = row % length_;
    const Parts parts{file, entry.at("name"), row - earlier, earlier + 1};
    entry["position"] = position - earlier;
    if (is_delta_net_) {
      entry["scale"] = 1 / std::sqrt(static_cast<float>(output.extent(0)));
      add_delta_net(parts, row / length_);
      parts.add_tokens("y", output, axis, {output.extent(1), output.extent(0)});
    } else {
      add_convolution(parts, row / length_);
      parts.add_tokens("y", output, axis, {output.extent(0)});
    }
    file.add_node(std::move(entry));
  }

 private:
  enum Input : uint8_t { kQueries, kKeys, kValues, kLogDecays, kBetas, kState, kInputs };

  /// Writes the tensors of one node, for `count` tokens from row `first` on.
  struct Parts {
    void add(const char* part, const Extents& shape, const Floats& values) const {
      file.add<float>(name + "/" + part, "F32", shape, values);
    }

    void add_tokens(const char* part, const Snapshot& tensor, int axis, Extents each) const {
      Floats values;
      for (int64_t row = first; row < first + count; ++row) {
        const Floats token = tensor.slice(axis, row);
        values.insert(values.end(), token.begin(), token.end());
      }
      each.insert(each.begin(), count);
      add(part, each, values);
    }

    TensorFile& file;
    std::string name;
    int64_t first;
    int64_t count;
  };

  /// ggml's input is [history and tokens, channels, sequences].
  void add_convolution(const Parts& parts, int64_t sequence) const {
    const Snapshot& window = inputs_[0];
    const Snapshot& taps = inputs_[1];
    const int64_t channels = taps.extent(1);
    const int64_t history = taps.extent(0) - 1;
    Floats state;
    Floats x;
    for (int64_t time = 0; time < history + parts.count; ++time) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        (time < history ? state : x).push_back(window.at(time, channel, sequence));
      }
    }
    parts.add("state", {history, channels}, state);
    parts.add("x", {parts.count, channels}, x);
    parts.add("taps", {channels, taps.extent(0)}, taps.slice(2, 0));
  }

  /// ggml keeps each head's state transposed.
  void add_delta_net(const Parts& parts, int64_t sequence) const {
    const int64_t width = inputs_[kValues].extent(0);
    const int64_t heads = inputs_[kValues].extent(1);
    const Extents key_heads = {inputs_[kKeys].extent(1), width};
    parts.add_tokens("x", inputs_[kQueries], 2, key_heads);
    parts.add_tokens("keys", inputs_[kKeys], 2, key_heads);
    parts.add_tokens("values", inputs_[kValues], 2, {heads, width});
    parts.add_tokens("log_decays", inputs_[kLogDecays], 2, {heads});
    parts.add_tokens("betas", inputs_[kBetas], 2, {heads});
    const int64_t sequences = inputs_[kValues].extent(2) / length_;
    const Snapshot stored =
        inputs_[kState].reshaped({width, width, heads, sequences}).of_stream(sequence);
    Floats state;
    for (int64_t row = 0; row < heads * width; ++row) {
      for (int64_t column = 0; column < width; ++column) {
        state.push_back(stored.at(row % width, column, row / width));
      }
    }
    parts.add("state", {heads, width, width}, state);
  }

  bool is_delta_net_;
  int64_t length_;  ///< The tokens of each sequence.
  std::array<Snapshot, kInputs> inputs_;
};

}  // namespace adapter
