// causal_conv and gated_delta_net. Each is its token-by-token recurrence, so no cut of a sequence
// into batches changes a bit.
#include <algorithm>
#include <array>

#include "engine/backends/cpu/kernels/table.h"
#include "engine/math/delta_rule.h"
#include "engine/math/exp.h"

namespace lockstep::cpu {
namespace {

/// A sequence's tokens in a batch.
struct Run {
  const TensorView& sequences;
  int32_t sequence;
  int64_t first;
  bool starts;  ///< Whether the first has position 0.

  template <typename Visit>
  void for_each_token(const Visit& visit) const {
    for (int64_t token = first; token < sequences.shape[0]; ++token) {
      if (sequences.at<const int32_t>(token) == sequence) {
        visit(token);
      }
    }
  }
};

/// Calls `action(run, part)` for so many parts of each run. The runs are sought among the tokens or
/// among the state's sequences, whichever are fewer.
template <typename Action>
void for_each_run(const KernelCall& call, int64_t parts, const Action& action) {
  const TensorView& positions = call.inputs[call.input_count - 2];
  const TensorView& sequences = call.inputs[call.input_count - 1];
  const int64_t tokens = sequences.shape[0];
  const int64_t candidates = min64(tokens, call.inputs[0].shape[0]);
  const bool by_token = candidates == tokens;
  pool_of(call).for_each(candidates * parts, [&](int64_t task, int /*worker*/) {
    const int64_t candidate = task / parts;
    const auto sequence =
        by_token ? sequences.at<const int32_t>(candidate) : static_cast<int32_t>(candidate);
    int64_t first = 0;
    while (first < tokens && sequences.at<const int32_t>(first) != sequence) {
      ++first;
    }
    if (by_token ? first == candidate : first < tokens) {
      action(Run{sequences, sequence, first, positions.at<const int32_t>(first) == 0},
             task % parts);
    }
  });
}

constexpr int64_t kChannelsPerTask = 512;

void conv_scalar(const KernelCall& call) {
  const TensorView& state = call.inputs[CausalConv::kState];
  const TensorView& weight = call.inputs[CausalConv::kWeight];
  const int64_t channels = weight.shape[0];
  const int64_t taps = weight.shape[1];
  const auto convolve = [&](const Run& run, int64_t channel) {
    std::array<float, CausalConv::kMaxTaps> x{};
    for (int64_t tap = 1; tap < taps && !run.starts; ++tap) {
      x[tap] = state.at<float>(run.sequence, tap - 1, channel);
    }
    run.for_each_token([&](int64_t token) {
      std::shift_left(x.begin(), x.end(), 1);
      x[taps - 1] = call.inputs[CausalConv::kX].at<const float>(token, channel);
      float sum = 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        sum = math::fma(x[tap], weight.at<const float>(channel, tap), sum);
      }
      call.output.at<float>(token, channel) = sum;
    });
    for (int64_t tap = 1; tap < taps; ++tap) {
      state.at<float>(run.sequence, tap - 1, channel) = x[tap];
    }
  };
  for_each_run(call, ceil_div(channels, kChannelsPerTask), [&](const Run& run, int64_t part) {
    const int64_t end = min64(channels, (part + 1) * kChannelsPerTask);
    for (int64_t channel = part * kChannelsPerTask; channel < end; ++channel) {
      convolve(run, channel);
    }
  });
}

void conv_vector(const Routines& routines, const KernelCall& call) {
  static constexpr std::array<float, kChannelsPerTask> kZeros{};
  const TensorView& state = call.inputs[CausalConv::kState];
  const TensorView& weight = call.inputs[CausalConv::kWeight];
  const int64_t channels = weight.shape[0];
  const int64_t taps = weight.shape[1];
  for_each_run(call, ceil_div(channels, kChannelsPerTask), [&](const Run& run, int64_t part) {
    const int64_t first = part * kChannelsPerTask;
    const int64_t width = min64(kChannelsPerTask, channels - first);
    std::array<float, CausalConv::kMaxTaps * kChannelsPerTask> weights;
    routines.transpose(dense_row(weight, first), weight.strides[0] / int64_t{sizeof(float)}, width,
                       taps, weights.data(), width);
    std::array<const float*, CausalConv::kMaxTaps> x{};
    for (int64_t tap = 1; tap < taps; ++tap) {
      x[tap] = run.starts ? kZeros.data() : &state.at<float>(run.sequence, tap - 1, first);
    }
    run.for_each_token([&](int64_t token) {
      std::shift_left(x.begin(), x.end(), 1);
      x[taps - 1] = &call.inputs[CausalConv::kX].at<const float>(token, first);
      routines.convolve(x.data(), weights.data(), taps, &call.output.at<float>(token, first),
                        width);
    });
    // A row of the state that is still needed moves down, onto one that has moved or is not.
    for (int64_t tap = 1; tap < taps; ++tap) {
      std::copy_n(x[tap], width, &state.at<float>(run.sequence, tap - 1, first));
    }
  });
}

template <typename Factor, typename Value>
float delta_sum(int64_t rows, const Factor& factor, const Value& value) {
  float sums[kDeltaLanes] = {};
  for (int64_t row = 0; row < rows; ++row) {
    sums[row % kDeltaLanes] = math::fma(factor(row), value(row), sums[row % kDeltaLanes]);
  }
  return math::fold_lanes(sums);
}

void delta_scalar(const KernelCall& call) {
  using enum GatedDeltaNet::Input;
  const TensorView& state = call.inputs[kState];
  const int64_t rows = state.shape[2];
  const auto step = [&](int32_t sequence, int64_t token, int64_t head, int64_t column) {
    const auto of_key_head = [&](GatedDeltaNet::Input input) {
      const TensorView& all = call.inputs[input];
      return [&](int64_t row) { return all.at<const float>(token, head % all.shape[1], row); };
    };
    const auto key = of_key_head(kKeys);
    const auto cell = [&](int64_t row) -> float& {
      return state.at<float>(sequence, head, row, column);
    };
    const float decay = math::exp(call.inputs[kLogDecays].at<const float>(token, head));
    const float delta = math::delta(call.inputs[kValues].at<const float>(token, head, column),
                                    delta_sum(rows, key, cell), decay,
                                    call.inputs[kBetas].at<const float>(token, head));
    for (int64_t row = 0; row < rows; ++row) {
      cell(row) = math::updated(cell(row), decay, key(row), delta);
    }
    call.output.at<float>(token, head, column) =
        delta_sum(rows, of_key_head(kQueries), cell) * call.parameters<GatedDeltaNet>().scale;
  };
  for_each_run(call, state.shape[1], [&](const Run& run, int64_t head) {
    for (int64_t column = 0; column < state.shape[3]; ++column) {
      for (int64_t row = 0; row < rows && run.starts; ++row) {
        state.at<float>(run.sequence, head, row, column) = 0;
      }
      run.for_each_token([&](int64_t token) { step(run.sequence, token, head, column); });
    }
  });
}

void delta_vector(const Routines& routines, const KernelCall& call) {
  static_assert(GatedDeltaNet::kMaxKeyDim <= DeltaHead::kMaxKeyDim);
  using enum GatedDeltaNet::Input;
  const TensorView& state = call.inputs[kState];
  for_each_run(call, state.shape[1], [&](const Run& run, int64_t head) {
    const auto operand = [&](const TensorView& all) {
      return DeltaHead::Operand{&all.at<const float>(0, head % all.shape[1]),
                                all.strides[0] / int64_t{sizeof(float)}};
    };
    routines.delta_rule({.state = &state.at<float>(run.sequence, head),
                         .starts = run.starts,
                         .key_dim = state.shape[2],
                         .value_dim = state.shape[3],
                         .queries = operand(call.inputs[kQueries]),
                         .keys = operand(call.inputs[kKeys]),
                         .values = operand(call.inputs[kValues]),
                         .log_decays = operand(call.inputs[kLogDecays]),
                         .betas = operand(call.inputs[kBetas]),
                         .y = &call.output.at<float>(0, head),
                         .y_stride = operand(call.output).stride,
                         .scale = call.parameters<GatedDeltaNet>().scale,
                         .sequences = &run.sequences.at<const int32_t>(0),
                         .first = run.first,
                         .end = run.sequences.shape[0]});
  });
}

bool has_dense_operands(const KernelCall& call) {
  return call.output.has_dense_rows() &&
         std::ranges::all_of(std::span(call.inputs).first(call.input_count),
                             &TensorView::has_dense_rows);
}

bool fits_delta_vector(const KernelCall& call) {
  const TensorView& state = call.inputs[GatedDeltaNet::kState];
  return has_dense_operands(call) && state.is_contiguous() && state.shape[2] % kDeltaLanes == 0;
}

}  // namespace

void add_recurrent_kernels(KernelTable& table) {
  table.add_vectors({.op = CausalConv::kName, .accepts = has_dense_operands}, conv_vector);
  table.add_scalar({.op = CausalConv::kName, .run = conv_scalar});
  table.add_vectors({.op = GatedDeltaNet::kName, .accepts = fits_delta_vector}, delta_vector);
  table.add_scalar({.op = GatedDeltaNet::kName, .run = delta_scalar});
}

}  // namespace lockstep::cpu
