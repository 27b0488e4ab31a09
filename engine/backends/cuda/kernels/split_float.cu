// Float weights times a few tokens. A lane has a row. Rows are read along their length and
// transposed in shared memory, 32 columns at a time, while the next 32 are on their way.
#include "engine/backends/cuda/kernels/matrix.cuh"
#include "engine/backends/cuda/kernels/split_matmul.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kMostTokens = 16;
constexpr int kPacks = kWarp / 4;  ///< In a row's 32 columns.
constexpr int kRowsAtOnce = kWarp / kPacks;

/// Zeros past a row's end can only turn a chunk's -0 into +0, which the total would do anyway.
template <typename Element, int Tokens>
struct FloatChunk {
  static constexpr int kTokens = Tokens;
  static constexpr int kWarps = 16;
  static constexpr int kBlocksPerSm = 1;

  struct Shared {
    union {
      Pack<float, 4> weights[kPanelRows][kPacks];  ///< See pack_of().
      float sums[kTokens][kPanelRows];
    };
    Pack<float, 4> x[Tokens][kPacks];
  };

  /// Neighbouring rows keep a pack in different banks.
  static __device__ __forceinline__ Pack<float, 4>& pack_of(Shared& shared, int row, int pack) {
    return shared.weights[row][pack ^ (row % kPacks)];
  }

  /// A lane's share of 32 columns: one pack of every fourth row, and one column of each token.
  struct Fetched {
    __device__ __forceinline__ void fetch(const Piece& piece, int64_t first) {
      const View& weight = piece.permutation.weight;
      const int64_t column = first + int64_t{threadIdx.x % kPacks} * 4;
      const auto line = [&](int step) {
        const int64_t row = piece.first_row() + int64_t{step} * kRowsAtOnce + threadIdx.x / kPacks;
        return Line<const Element>{
            piece.matrix + min64(row, weight.shape[0] - 1) * weight.strides[0], weight.step};
      };
      if (first + kWarp <= weight.width && line(0).is_packed() &&
          weight.strides[0] % sizeof(weights[0]) == 0) {
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          weights[step] = line(step).pack(column);
        }
      } else {
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          weights[step] = line(step).gather(column, weight.width);
        }
      }
#pragma unroll
      for (int token = 0; token < Tokens; ++token) {
        const bool inside = token < piece.tokens && first + threadIdx.x < weight.width;
        x[token] = inside ? piece.row_of(token)[first + threadIdx.x] : 0;
      }
    }

    __device__ __forceinline__ void put(Shared& shared) const {
      const int lane = static_cast<int>(threadIdx.x);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        pack_of(shared, step * kRowsAtOnce + lane / kPacks, lane % kPacks) =
            widen_pack(weights[step]);
      }
#pragma unroll
      for (int token = 0; token < Tokens; ++token) {
        shared.x[token][lane / 4].values[lane % 4] = x[token];
      }
    }

    static constexpr int kSteps = kPanelRows / kRowsAtOnce;
    Pack<Element, 4> weights[kSteps];
    float x[Tokens];
  };

  static __device__ __forceinline__ void extend_chains(Shared& shared, float (&sums)[Tokens]) {
#pragma unroll 2
    for (int pack = 0; pack < kPacks; ++pack) {
      const Pack<float, 4> weights = pack_of(shared, static_cast<int>(threadIdx.x), pack);
#pragma unroll
      for (int token = 0; token < Tokens; ++token) {
        const Pack<float, 4> x = shared.x[token][pack];
        for (int k = 0; k < 4; ++k) {
          sums[token] = math::fma(x.values[k], weights.values[k], sums[token]);
        }
      }
    }
  }

  static __device__ __forceinline__ void sum(const Piece& piece, Shared& shared) {
    wait_for_prior_kernels();
    const int64_t end = min64(piece.width(), piece.first_column() + kChunk);
    float sums[Tokens] = {};
    Fetched fetched;
#pragma unroll 1
    for (int64_t first = piece.first_column(); first < end + kWarp; first += kWarp) {
      const bool arrived = first > piece.first_column();
      if (arrived) {
        fetched.put(shared);
      }
      if (first < end) {
        fetched.fetch(piece, first);
      }
      __syncwarp();
      if (arrived) {
        extend_chains(shared, sums);
      }
      __syncwarp();
    }
#pragma unroll
    for (int token = 0; token < Tokens; ++token) {
      shared.sums[token][threadIdx.x] = sums[token];
    }
  }
};

template <int Tokens>
void multiply_by(const KernelCall& call, const TokenPermutation& permutation,
                 const Epilogue& epilogue) {
  with_float_type(call.inputs[0].dtype, [&](auto type) {
    multiply_split<FloatChunk<typename decltype(type)::Type, Tokens>>(call, permutation, epilogue);
  });
}

void multiply(const KernelCall& call, const TokenPermutation& permutation,
              const Epilogue& epilogue) {
  if (permutation.slots == 1) {
    multiply_by<1>(call, permutation, epilogue);
  } else if (permutation.slots <= 4) {
    multiply_by<4>(call, permutation, epilogue);
  } else {
    multiply_by<kMostTokens>(call, permutation, epilogue);
  }
}

}  // namespace

void add_split_float_kernels(Kernels& kernels) {
  add_matmul(kernels, {.name = "float_split",
                       .multiply = multiply,
                       .max_tokens = kMostTokens,
                       .token_tiles = {4, kMostTokens}});
  add_expert_matmul(
      kernels, {.name = "float_split", .multiply = multiply_by<1>, .max_tokens = kFewRoutedTokens});
}

}  // namespace lockstep::cuda
