// causal_conv and gated_delta_net. A thread block has one sequence's tokens, and a part of its
// state that no other block touches, so the order of the blocks changes nothing.
#include "engine/backends/cuda/kernels/launch.cuh"
#include "engine/math/delta_rule.h"
#include "engine/math/exp.h"

namespace lockstep::cuda {
namespace {

/// Some tokens of one sequence, which follow one another in it.
struct Run {
  int32_t sequence;
  const int32_t* tokens;  ///< Their rows of the batch, in shared memory.
  int count;
  bool starts;  ///< Whether the first has position 0.
};

/// Finds the runs of a batch among its tokens or among the state's sequences, whichever are fewer.
struct Runs {
  static constexpr int kRowsAtOnce = 1024;

  explicit Runs(const KernelCall& call)
      : positions(call.inputs[call.input_count - 2]),
        sequences(call.inputs[call.input_count - 1]),
        tokens(sequences.width),
        candidates(min64(tokens, call.inputs[0].shape[0])) {}

  /// By the block's first warp. Gives the number of rows from `start` on that it lists.
  __device__ int list_rows(int32_t sequence, int64_t start, int32_t* rows) const {
    int count = 0;
    for (int64_t first = start; first < min64(tokens, start + kRowsAtOnce); first += kWarp) {
      const int64_t row = first + threadIdx.x;
      const bool is_own = row < tokens && sequences.at<const int32_t>(row) == sequence;
      const unsigned lanes = __ballot_sync(kAllLanes, is_own);
      if (is_own) {
        rows[count + lanes_before(lanes)] = static_cast<int32_t>(row);
      }
      count += __popc(lanes);
    }
    return count;
  }

  /// Calls `body(run)` in all the block's threads. No other kernel writes the indices or the state,
  /// so only the body's other operands need wait_for_prior_kernels().
  template <typename Body>
  __device__ __forceinline__ void for_each(int64_t candidate, const Body& body) const {
    __shared__ int32_t rows[kRowsAtOnce];
    __shared__ int count;
    const bool by_token = candidates == tokens;
    const auto sequence =
        by_token ? sequences.at<const int32_t>(candidate) : static_cast<int32_t>(candidate);
    // The owner of a run has its first token, and need not wait for the list to read its position.
    const bool may_start = !by_token || positions.at<const int32_t>(candidate) == 0;
    bool is_owner = !by_token;
    for (int64_t start = 0; start < tokens; start += kRowsAtOnce) {
      __syncthreads();
      if (threadIdx.y == 0 && threadIdx.x < kWarp) {
        if (const int listed = list_rows(sequence, start, rows); threadIdx.x == 0) {
          count = listed;
        }
      }
      __syncthreads();
      if (count == 0) {
        continue;
      }
      is_owner = is_owner || rows[0] == candidate;
      if (!is_owner) {
        break;
      }
      body(Run{sequence, rows, count, may_start && positions.at<const int32_t>(rows[0]) == 0});
    }
    // A kernel that had nothing to do must still not end before those that it follows.
    wait_for_prior_kernels();
  }

  View positions;
  View sequences;
  int64_t tokens;
  int64_t candidates;
};

struct ConvOperands {
  View state;
  View x;
  View weight;
  View y;
};

/// A thread has one channel, and one of blockDim.y stretches of the run.
template <int Taps>
__device__ __forceinline__ void convolve(const ConvOperands& all, const Run& run, int64_t channel) {
  constexpr int kUnroll = 8;
  const int taps = static_cast<int>(all.weight.width);
  const int skipped = Taps - taps;  // The first so many of `weights` and `x` are idle.
  const bool is_inside = channel < all.y.width;
  const auto input = [&](int index) {
    if (index >= 0) {
      return all.x.at<const float>(run.tokens[index], channel);
    }
    return run.starts ? 0 : all.state.at<float>(run.sequence, taps - 1 + index, channel);
  };
  float weights[Taps];
  float x[Taps];
#pragma unroll
  for (int tap = 0; tap < Taps; ++tap) {
    const bool is_used = is_inside && tap >= skipped;
    weights[tap] = is_used ? all.weight.at<const float>(channel, tap - skipped) : 0;
  }
  wait_for_prior_kernels();

  const int stretch = static_cast<int>(ceil_div(run.count, blockDim.y));
  const int first = static_cast<int>(threadIdx.y) * stretch;
  const int end = is_inside ? static_cast<int>(min64(run.count, first + stretch)) : 0;
#pragma unroll
  for (int tap = 1; tap < Taps; ++tap) {
    x[tap] = first < end && tap > skipped ? input(first + tap - Taps) : 0;
  }
  for (int index = first; index < end; index += kUnroll) {
    float next[kUnroll];
#pragma unroll
    for (int n = 0; n < kUnroll; ++n) {
      next[n] = index + n < end ? input(index + n) : 0;
    }
#pragma unroll
    for (int n = 0; n < kUnroll; ++n) {
      if (index + n < end) {
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < Taps; ++tap) {
          x[tap] = tap + 1 < Taps ? x[tap + 1] : next[n];
          sum = tap >= skipped ? math::fma(x[tap], weights[tap], sum) : sum;
        }
        all.y.at<float>(run.tokens[index + n], channel) = sum;
      }
    }
  }

  __syncthreads();  // Every stretch has read the state.
#pragma unroll
  for (int tap = 1; tap < Taps; ++tap) {
    if (first < end && end == run.count && tap > skipped) {
      all.state.at<float>(run.sequence, tap - skipped - 1, channel) = x[tap];
    }
  }
}

template <int Taps>
__global__ void conv_kernel(int64_t tasks, Runs runs, ConvOperands all) {
  const int64_t parts = tasks / runs.candidates;
  for_each_task_without_waiting(tasks, [&](int64_t task) {
    runs.for_each(task / parts, [&](const Run& run) {
      convolve<Taps>(all, run, task % parts * blockDim.x + threadIdx.x);
    });
  });
}

void causal_conv(const KernelCall& call) {
  using enum CausalConv::Input;
  constexpr int kUsualTaps = 4;
  constexpr int64_t kMostStretches = 16;
  const Runs runs(call);
  const ConvOperands all{View(call.inputs[kState]), View(call.inputs[kX]),
                         View(call.inputs[kWeight]), View(call.output)};
  const int64_t stretches = min64(kMostStretches, ceil_div(runs.tokens - runs.candidates + 1, 8));
  const int64_t across = stretches > 4 ? kWarp : 4 * kWarp;
  launch(
      call,
      all.weight.width <= kUsualTaps ? conv_kernel<kUsualTaps> : conv_kernel<CausalConv::kMaxTaps>,
      {runs.candidates * ceil_div(all.y.width, across), dim3(across, stretches)}, runs, all);
}

struct DeltaOperands {
  View state;
  View queries;
  View keys;
  View values;
  View log_decays;
  View betas;
  View y;
  float scale;
};

constexpr int kDeltaColumns = 16;  ///< Of a block.
constexpr int kDeltaThreads = kDeltaColumns * kDeltaLanes;

/// One thread's part of a head's state: the rows of one lane, in one column. The block fetches the
/// operands of several tokens while it works on those before. Unless `IsWhole`, keys may have fewer
/// than Rows * kDeltaLanes values.
template <int Rows, bool IsWhole>
class DeltaColumn {
 public:
  __device__ DeltaColumn(const DeltaOperands& all, int64_t head, int64_t first_column)
      : all_(all),
        head_(head),
        key_head_(head % all.keys.shape[1]),
        first_column_(first_column),
        lane_(static_cast<int>(threadIdx.x) % kWarp / kColumnsPerWarp),
        column_(static_cast<int>(threadIdx.x / kWarp * kColumnsPerWarp +
                                 threadIdx.x % kColumnsPerWarp)) {}

  __device__ __forceinline__ void advance(const Run& run) {
    __shared__ Staged staged;
    const int64_t column = first_column_ + column_;
    const bool is_inside = column < all_.y.width;
    const auto cell = [&](int n) -> float& {
      return all_.state.at<float>(run.sequence, head_, n * kDeltaLanes + lane_, column);
    };
#pragma unroll
    for (int n = 0; n < Rows; ++n) {
      state_[n] = is_inside && has_row(n) && !run.starts ? cell(n) : 0;
    }
    wait_for_prior_kernels();
    Fetched next = fetch(run, 0);
    for (int first = 0; first < run.count; first += kTokens) {
      stage(next, staged);
      __syncthreads();
      if (first + kTokens < run.count) {
        next = fetch(run, first + kTokens);
      }
      take_steps(staged, static_cast<int>(min64(kTokens, run.count - first)));
      __syncthreads();
      store_outputs(staged, run, first);
    }
#pragma unroll
    for (int n = 0; n < Rows; ++n) {
      if (is_inside && has_row(n)) {
        cell(n) = state_[n];
      }
    }
  }

 private:
  static constexpr int kColumnsPerWarp = kWarp / kDeltaLanes;
  static constexpr int kPerThread = Rows * kDeltaLanes / kDeltaThreads;  ///< Values of a key.
  static constexpr int kTokens = 16 / kPerThread;
  static constexpr int kValuesPerThread = kTokens * kDeltaColumns / kDeltaThreads;

  /// A lane's values lie side by side, and the padding puts the lanes in different banks.
  using Vector = Pack<float, 4>[kDeltaLanes][Rows / 4 + 1];

  struct Staged {
    Vector queries[kTokens];
    Vector keys[kTokens + 1];  ///< The last step reads one more, and does not use its sum.
    float values[kTokens * kDeltaColumns];
    float decays[kTokens];
    float betas[kTokens];
    Pack<float, kDeltaLanes> sums[kTokens * kDeltaColumns];  ///< Of each output's lanes.
  };

  /// A thread's share of the operands.
  struct Fetched {
    float queries[kTokens][kPerThread];
    float keys[kTokens][kPerThread];
    float values[kValuesPerThread];
    float log_decay;
    float beta;
  };

  __device__ bool has_row(int n) const {
    return IsWhole || n * kDeltaLanes + lane_ < all_.keys.width;
  }

  __device__ __forceinline__ Fetched fetch(const Run& run, int first) const {
    const int thread = static_cast<int>(threadIdx.x);
    Fetched fetched{};
#pragma unroll
    for (int n = 0; n < kPerThread; ++n) {
      const int64_t row = IsWhole ? thread : min64(n * kDeltaThreads + thread, all_.keys.width - 1);
      const auto of_tokens = [&](const View& all) {
        return Line<const float>{all.data + key_head_ * all.strides[1] + row * all.step,
                                 all.strides[0]};
      };
      const Line<const float> queries = of_tokens(all_.queries);
      const Line<const float> keys = of_tokens(all_.keys);
#pragma unroll
      for (int token = 0; token < kTokens; ++token) {
        const auto own =
            static_cast<uint32_t>(run.tokens[first + token < run.count ? first + token : first]);
        fetched.queries[token][n] = queries[own];
        fetched.keys[token][n] = keys[own];
      }
    }
#pragma unroll
    for (int n = 0; n < kValuesPerThread; ++n) {
      const int token = first + (n * kDeltaThreads + thread) / kDeltaColumns;
      const int64_t column = first_column_ + thread % kDeltaColumns;
      if (token < run.count && column < all_.y.width) {
        fetched.values[n] = all_.values.at<const float>(run.tokens[token], head_, column);
      }
    }
    if (thread < kTokens && first + thread < run.count) {
      fetched.log_decay = all_.log_decays.at<const float>(run.tokens[first + thread], head_);
      fetched.beta = all_.betas.at<const float>(run.tokens[first + thread], head_);
    }
    return fetched;
  }

  static __device__ __forceinline__ void stage(const Fetched& fetched, Staged& staged) {
    const int thread = static_cast<int>(threadIdx.x);
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
#pragma unroll
      for (int n = 0; n < kPerThread; ++n) {
        const int lane = thread % kDeltaLanes;
        const int place = (n * kDeltaThreads + thread) / kDeltaLanes;
        staged.queries[token][lane][place / 4].values[place % 4] = fetched.queries[token][n];
        staged.keys[token][lane][place / 4].values[place % 4] = fetched.keys[token][n];
      }
    }
#pragma unroll
    for (int n = 0; n < kValuesPerThread; ++n) {
      staged.values[n * kDeltaThreads + thread] = fetched.values[n];
    }
    if (thread < kTokens) {
      staged.decays[thread] = math::exp(fetched.log_decay);
      staged.betas[thread] = fetched.beta;
    }
  }

  __device__ __forceinline__ float lane_sum(const float (&factors)[Rows]) const {
    float sum = 0;
#pragma unroll
    for (int n = 0; n < Rows; ++n) {
      sum = has_row(n) ? math::fma(factors[n], state_[n], sum) : sum;
    }
    return sum;
  }

  /// Addition commutes, so every lane ends with the bits of the first.
  static __device__ __forceinline__ float fold(float sum) {
#pragma unroll
    for (int half = kDeltaLanes / 2; half > 0; half /= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, half * kColumnsPerWarp);
    }
    return sum;
  }

  __device__ __forceinline__ void read(const Vector& vector, float (&own)[Rows]) const {
#pragma unroll
    for (int n = 0; n < Rows; n += 4) {
      const Pack<float, 4> four = vector[lane_][n / 4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        own[n + i] = four.values[i];
      }
    }
  }

  /// Each token waits for the one before, so all that can is done during that wait: the next
  /// operands are read, and the outputs' lanes are left to be folded later.
  __device__ __forceinline__ void take_steps(Staged& staged, int count) {
    float key[Rows];
    float next_key[Rows];
    float query[Rows];
    read(staged.keys[0], key);
    float recalled = lane_sum(key);
#pragma unroll 2
    for (int token = 0; token < count; ++token) {
      read(staged.queries[token], query);
      read(staged.keys[token + 1], next_key);
      const float decay = staged.decays[token];
      const float value = staged.values[token * kDeltaColumns + column_];
      const float beta = staged.betas[token];
      const float delta = math::delta(value, fold(recalled), decay, beta);
#pragma unroll
      for (int n = 0; n < Rows; ++n) {
        state_[n] = math::updated(state_[n], decay, key[n], delta);
        key[n] = next_key[n];
      }
      recalled = lane_sum(key);
      staged.sums[token * kDeltaColumns + column_].values[lane_] = lane_sum(query);
    }
  }

  __device__ __forceinline__ void store_outputs(const Staged& staged, const Run& run,
                                                int first) const {
#pragma unroll
    for (int n = 0; n < kValuesPerThread; ++n) {
      const int output = n * kDeltaThreads + static_cast<int>(threadIdx.x);
      const int token = first + output / kDeltaColumns;
      const int64_t column = first_column_ + output % kDeltaColumns;
      if (token < run.count && column < all_.y.width) {
        Pack<float, kDeltaLanes> sums = staged.sums[output];
        all_.y.at<float>(run.tokens[token], head_, column) =
            math::fold_lanes(sums.values) * all_.scale;
      }
    }
  }

  const DeltaOperands& all_;
  int64_t head_;
  int64_t key_head_;
  int64_t first_column_;
  int lane_;
  int column_;  ///< Among the block's.
  float state_[Rows];
};

template <int Rows, bool IsWhole>
__global__ void __launch_bounds__(kDeltaThreads)
    delta_kernel(int64_t tasks, Runs runs, const __grid_constant__ DeltaOperands all) {
  const int64_t heads = all.state.shape[1];
  const int64_t parts = ceil_div(all.y.width, kDeltaColumns);
  for_each_task_without_waiting(tasks, [&](int64_t task) {
    DeltaColumn<Rows, IsWhole> column(all, task / parts % heads, task % parts * kDeltaColumns);
    runs.for_each(task / parts / heads, [&](const Run& run) { column.advance(run); });
  });
}

void gated_delta_net(const KernelCall& call) {
  using enum GatedDeltaNet::Input;
  constexpr int kUsualKeyDim = 128;
  const Runs runs(call);
  const DeltaOperands all{
      View(call.inputs[kState]),  View(call.inputs[kQueries]),           View(call.inputs[kKeys]),
      View(call.inputs[kValues]), View(call.inputs[kLogDecays]),         View(call.inputs[kBetas]),
      View(call.output),          call.parameters<GatedDeltaNet>().scale};
  const int64_t tasks = runs.candidates * all.state.shape[1] * ceil_div(all.y.width, kDeltaColumns);
  launch(call,
         all.keys.width == kUsualKeyDim
             ? delta_kernel<kUsualKeyDim / kDeltaLanes, true>
             : delta_kernel<GatedDeltaNet::kMaxKeyDim / kDeltaLanes, false>,
         {tasks, kDeltaThreads}, runs, all);
}

}  // namespace

void add_recurrent_kernels(Kernels& kernels) {
  kernels.push_back({.op = CausalConv::kName, .run = causal_conv});
  kernels.push_back({.op = GatedDeltaNet::kName, .run = gated_delta_net});
}

}  // namespace lockstep::cuda
