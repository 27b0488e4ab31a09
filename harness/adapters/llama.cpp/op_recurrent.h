// Lockstep's recurrent ops in ggml's terms. ggml takes equally many tokens of each sequence, so the
// shorter sequences are padded with zeros, which leave a delta net's state as it is.
#pragma once

#include <cmath>

#include "harness/adapters/llama.cpp/op_call.h"

namespace adapter {

/// The tokens of a batch by sequence. The state is the op's first input.
class PaddedSequences {
 public:
  struct Sequence {
    int32_t number;
    bool starts;  ///< Then its state counts as zeros.
    std::vector<int64_t> tokens;
  };

  explicit PaddedSequences(const OpBatch& batch) {
    const View& numbers = batch.in.back();
    for (int64_t token = 0; token < numbers.ne[0]; ++token) {
      const int32_t number = batch.at<int32_t>(numbers, token);
      auto known = std::ranges::find(all_, number, &Sequence::number);
      if (known == all_.end()) {
        const int32_t position = batch.at<int32_t>(batch.in[batch.in.size() - 2], token);
        known = all_.insert(known, {number, position == 0, {}});
      }
      known->tokens.push_back(token);
      length_ = std::max(length_, std::ssize(known->tokens));
    }
  }

  const std::vector<Sequence>& all() const { return all_; }
  int64_t count() const { return std::ssize(all_); }
  int64_t length() const { return length_; }

  /// [width, heads, length, sequences] of [width, heads, tokens].
  View padded(const OpBatch& batch, const View& view) const {
    const int64_t each = view.ne[0] * view.ne[1];
    Floats values(each * length_ * count());
    for_each_token([&](int64_t token, int64_t place) {
      for (int64_t index = 0; index < each; ++index) {
        values[place * each + index] =
            batch.at<float>(view, index % view.ne[0], index / view.ne[0], token);
      }
    });
    return {GGML_TYPE_F32, {view.ne[0], view.ne[1], length_, count()}, values};
  }

  /// The op's `output`, from ggml's.
  Floats unpadded(const Bytes& result, const View& output) const {
    const int64_t each = output.ne[0] * output.rows() / output.ne[output.rank - 1];
    Floats values(output.ne[0] * output.rows());
    for_each_token([&](int64_t token, int64_t place) {
      std::memcpy(&values[token * each], &result[place * each * sizeof(float)],
                  each * sizeof(float));
    });
    return values;
  }

 private:
  /// With its row in the batch, and its row among the padded ones.
  void for_each_token(const std::function<void(int64_t token, int64_t place)>& visit) const {
    for (int64_t index = 0; index < count(); ++index) {
      for (int64_t place = index * length_; const int64_t token : all_[index].tokens) {
        visit(token, place++);
      }
    }
  }

  std::vector<Sequence> all_;
  int64_t length_ = 0;
};

/// As in llama.cpp, each channel's history comes before its tokens, and the end of that row is the
/// next history.
inline OpCall causal_conv_call(const OpBatch& batch) {
  const PaddedSequences sequences(batch);
  const int64_t channels = batch.in[0].ne[0];
  const int64_t history = batch.in[0].ne[1];
  const int64_t times = history + sequences.length();
  Floats window(times * channels * sequences.count());
  for (int64_t row = 0; row < channels * sequences.count(); ++row) {
    const auto& [number, starts, tokens] = sequences.all()[row / channels];
    for (int64_t time = starts ? history : 0; time < history + std::ssize(tokens); ++time) {
      window[row * times + time] =
          time < history ? batch.at<float>(batch.in[0], row % channels, time, number)
                         : batch.at<float>(batch.in[1], row % channels, tokens[time - history]);
    }
  }
  const auto finish = [=, &batch](const Bytes& result) {
    for (int64_t row = 0; row < channels * sequences.count(); ++row) {
      const auto& [number, starts, tokens] = sequences.all()[row / channels];
      for (int64_t time = 0; time < history; ++time) {
        batch.at<float>(batch.in[0], row % channels, time, number) =
            window[row * times + std::ssize(tokens) + time];
      }
    }
    return sequences.unpadded(result, batch.output);
  };
  return {ADAPTER_EXPRESSION(ggml_ssm_conv(ctx, in[0], in[1])),
          {{GGML_TYPE_F32, {times, channels, sequences.count(), 1}, window}, batch.in[2]},
          {},
          {},
          finish};
}

/// Builds differ in how they are told to keep only the last state, and older ones lack the op.
template <typename Tensor>
ggml_tensor* gated_delta_net(ggml_context* ctx, Tensor* const* in) {
  Tensor* state = in[5];
  if constexpr (requires { ggml_gated_delta_net(ctx, *in, *in, *in, *in, *in, state, 1); }) {
    return ggml_gated_delta_net(ctx, in[0], in[1], in[2], in[3], in[4], state, 1);
  } else if constexpr (requires { ggml_gated_delta_net(ctx, *in, *in, *in, *in, *in, state); }) {
    state = ggml_reshape_3d(ctx, state, ggml_nelements(state) / state->ne[3], 1, state->ne[3]);
    return ggml_gated_delta_net(ctx, in[0], in[1], in[2], in[3], in[4], state);
  }
  throw Unavailable("this build of ggml has no op like gated_delta_net");
}

/// ggml keeps each head's state transposed, and puts the new states behind its output.
inline OpCall gated_delta_net_call(const OpBatch& batch) {
  const int64_t width = batch.in[0].ne[0];
  const int64_t heads = batch.in[0].ne[2];
  if (batch.in[0].ne[1] != width ||
      batch.real("scale") != 1 / std::sqrt(static_cast<float>(width))) {
    throw Unavailable("ggml takes only keys and values of one width, which sets the scale");
  }
  const PaddedSequences sequences(batch);
  const int64_t each = width * width * heads;
  const auto cell = [=, &batch](int64_t index) -> float& {
    return batch.at<float>(batch.in[0], index / width % width, index % width,
                           index % each / (width * width), sequences.all()[index / each].number);
  };
  Floats state(each * sequences.count());
  for (int64_t index = 0; index < std::ssize(state); ++index) {
    state[index] = sequences.all()[index / each].starts ? 0 : cell(index);
  }
  std::vector<View> inputs;
  for (const View& view : std::span(batch.in).subspan(1, 5)) {
    inputs.push_back(sequences.padded(batch, view.rank == 2 ? view.split(0, 1) : view));
  }
  inputs.push_back({GGML_TYPE_F32, {width, width, heads, sequences.count()}, state});
  const auto finish = [=, &batch](const Bytes& result) {
    const float* states = reinterpret_cast<const float*>(result.data()) +
                          width * heads * sequences.length() * sequences.count();
    for (int64_t index = 0; index < each * sequences.count(); ++index) {
      cell(index) = states[index];
    }
    return sequences.unpadded(result, batch.output);
  };
  return {ADAPTER_EXPRESSION(gated_delta_net(ctx, in)), inputs, {}, {}, finish};
}

}  // namespace adapter
