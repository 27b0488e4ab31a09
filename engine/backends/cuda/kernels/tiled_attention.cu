// Attention for many tokens, on the FMA units. A block of threads has a tile of one KV head's
// queries. A warp's even lanes share a few of them and its odd lanes the next few; each lane has
// four keys for the scores, and then a sixteenth of each slab's dimensions for the values.
#include <climits>

#include "engine/backends/cuda/kernels/pages.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kColumns = kWarp / 2;
constexpr int kOwnKeys = kPageSize / kColumns;

template <typename Cut>
class Tile {
 public:
  /// A lane's queries: as many as leave room for their sums in its registers.
  static constexpr int kOwn = Cut::kWidth <= 128 ? 8 : (Cut::kWidth <= 256 ? 4 : 2);
  static constexpr int kRows = kWarps * 2 * kOwn;
  using RowValues = Pack<float, kOwn>;

  struct Shared {
    typename Cut::Slab slabs[2];
    RowValues queries[kWarps][Cut::kWidth][2];
    RowValues weights[kWarps][kPageSize][2];
    int sequences[kRows];  ///< -1 past the last query.
    int end_keys[kRows];
  };

  __device__ __forceinline__ Tile(const AttentionViews& call, int kv_head, int64_t first_query)
      : call_(call),
        shared_(*shared_memory<Shared>()),
        kv_head_(kv_head),
        first_query_(first_query) {}

  /// A tile takes one pass for each of its sequences, since a pass reads one sequence's pages. This
  /// block runs passes `share`, `share + shares`, and so on.
  __device__ __forceinline__ void run(int share, int shares) {
    if (column() < kOwn) {
      const bool inside = token() < call_.queries.shape[0];
      shared_.sequences[own_row()] = inside ? call_.sequence(token()) : -1;
      shared_.end_keys[own_row()] = inside ? call_.end_key(token()) : 0;
    }
    __syncthreads();
    for (int first = 0, pass = 0; first < kRows && shared_.sequences[first] >= 0; ++pass) {
      const SequenceRun rows = run_from(first);
      if (pass == share) {
        load_queries();
      }
      if (pass % shares == share) {
        attend_run(rows);
      }
      first = rows.end;
    }
    __syncthreads();
  }

 private:
  using Element = typename Cut::Element;
  using Slab = typename Cut::Slab;
  static constexpr int kOwnDimensions = Cut::kDimensions / kColumns;

  struct SequenceRun {
    int first;
    int end;
    int first_key;  ///< Earlier keys lie behind every window.
    int end_key;
  };

  /// What the queries have folded so far.
  struct Running {
    float largest;
    float weight;
    float values[Cut::kSlabs][kOwn][kOwnDimensions] = {};
  };

  static __device__ __forceinline__ int side() { return static_cast<int>(threadIdx.x % 2); }
  static __device__ __forceinline__ int column() { return static_cast<int>(threadIdx.x / 2); }

  /// A lane keeps what belongs to one of its queries alone, and the other lanes read it by
  /// shuffles.
  static __device__ __forceinline__ int own_row() {
    return (static_cast<int>(threadIdx.y) * 2 + side()) * kOwn + column() % kOwn;
  }

  template <typename Value>
  static __device__ __forceinline__ Value of_row(Value own, int row) {
    return __shfl_sync(kAllLanes, own, 2 * row + side());
  }

  __device__ __forceinline__ int64_t token() const {
    return (first_query_ + own_row()) / call_.group;
  }

  __device__ __forceinline__ int64_t head() const {
    return int64_t{kv_head_} * call_.group + (first_query_ + own_row()) % call_.group;
  }

  __device__ __forceinline__ SequenceRun run_from(int first) const {
    const int lane = static_cast<int>(threadIdx.x);
    int end = kRows;
    for (int row = lane; row < kRows; row += kWarp) {
      const bool other = row > first && shared_.sequences[row] != shared_.sequences[first];
      end = other ? min(end, row) : end;
    }
    end = __reduce_min_sync(kAllLanes, end);
    int least = INT_MAX;
    int most = 0;
    for (int row = first + lane; row < end; row += kWarp) {
      least = min(least, shared_.end_keys[row]);
      most = max(most, shared_.end_keys[row]);
    }
    return {first, end, max(0, __reduce_min_sync(kAllLanes, least) - call_.window),
            __reduce_max_sync(kAllLanes, most)};
  }

  __device__ __forceinline__ void load_queries() {
    const bool inside = token() < call_.queries.shape[0];
    const Line<const float> query{&call_.queries.at<std::byte>(token(), head()),
                                  call_.queries.step};
    const bool packed = query.is_packed() && call_.width % 4 == 0;
#pragma unroll 4
    for (int first = column() / kOwn * 4; first < Cut::kWidth; first += kColumns / kOwn * 4) {
      const int end = inside ? call_.width : 0;
      const Pack<float, 4> four =
          packed && first < end ? query.pack(first) : query.gather(first, end);
      for (int i = 0; i < 4; ++i) {
        shared_.queries[threadIdx.y][first + i][side()].values[column() % kOwn] = four.values[i];
      }
    }
  }

  __device__ __forceinline__ void attend_run(const SequenceRun& pass) {
    const PageWalk walk{shared_.sequences[pass.first], kv_head_,
                        static_cast<int>(pass.first_key / kPageSize), 1, pass.end_key};
    PageReader<Cut> pages(call_, walk, shared_.slabs);
    const bool taking = own_row() >= pass.first && own_row() < pass.end;
    const int own_end = taking ? shared_.end_keys[own_row()] : 0;
    const float2 before = call_.sums_before_keys(head());
    Running running{before.x, before.y};
    for (int block = walk.first; walk.has(block); ++block) {
      attend_block(pages, static_cast<int>(max64(0, own_end - block * kPageSize)), running);
    }
    store(running, taking);
  }

  /// Extends the chains by lines [first, end) of a slab, for the rows that `takes` a line.
  template <int Lines, int Columns, typename Takes>
  static __device__ __forceinline__ void extend(const RowValues (*factors)[2],
                                                const Element (&slab)[Lines][Columns], int first,
                                                int end, float (&sums)[kOwn][Columns / kColumns],
                                                const Takes& takes) {
    constexpr int kCount = Columns / kColumns;
#pragma unroll(kCount* kOwn > 32 ? 4 : 8)
    for (int line = first; line < end; ++line) {
      const auto some = widen_pack(pack_at<kCount>(&slab[line][column() * kCount]));
      const RowValues factor = factors[line][side()];
#pragma unroll
      for (int row = 0; row < kOwn; ++row) {
        if (takes(row, line)) {
#pragma unroll
          for (int i = 0; i < kCount; ++i) {
            sums[row][i] = math::fma(factor.values[row], some.values[i], sums[row][i]);
          }
        }
      }
    }
  }

  /// Whether a query sees a key. Both it and the query's end are counted from the block's start.
  __device__ __forceinline__ bool sees(int end, int key) const {
    return static_cast<unsigned>(end - 1 - key) < static_cast<unsigned>(call_.window);
  }

  /// Writes the block's weights to shared memory, and returns the largest score of this lane's own
  /// query.
  __device__ __forceinline__ float weigh(float (&dots)[kOwn][kOwnKeys], const int (&ends)[kOwn]) {
    RowValues weights[kOwnKeys];
    float own_largest = math::kLowest;
#pragma unroll
    for (int row = 0; row < kOwn; ++row) {
      float largest = math::kLowest;
      for (int i = 0; i < kOwnKeys; ++i) {
        dots[row][i] *= call_.scale;
        const bool seen = sees(ends[row], column() * kOwnKeys + i);
        largest = seen ? math::maximum(dots[row][i], largest) : largest;
      }
      for (int distance = 2; distance < kWarp; distance *= 2) {
        largest = math::maximum(__shfl_xor_sync(kAllLanes, largest, distance), largest);
      }
      for (int i = 0; i < kOwnKeys; ++i) {
        weights[i].values[row] = math::softmax_weight(dots[row][i] - largest);
      }
      own_largest = row == column() % kOwn ? largest : own_largest;
    }
    for (int i = 0; i < kOwnKeys; ++i) {
      shared_.weights[threadIdx.y][column() * kOwnKeys + i][side()] = weights[i];
    }
    __syncwarp();
    return own_largest;
  }

  /// This lane's own query ends at `own_end`, counted from the block's start.
  __device__ __forceinline__ void attend_block(PageReader<Cut>& pages, int own_end,
                                               Running& running) {
    const int own_first = max(0, own_end - call_.window);
    own_end = own_first < kPageSize ? own_end : 0;
    const int own_count = min(own_end, int{kPageSize});
    int ends[kOwn];
#pragma unroll
    for (int row = 0; row < kOwn; ++row) {
      ends[row] = of_row(own_end, row);
    }
    // All of the warp's queries see the first `fewest` keys, and none sees past `most`.
    const int fewest = __reduce_min_sync(kAllLanes, own_first == 0 ? own_count : 0);
    const int most = __reduce_max_sync(kAllLanes, own_count);
    const auto always = [](int /*row*/, int /*line*/) { return true; };

    float dots[kOwn][kOwnKeys] = {};
#pragma unroll 1
    for (int start = 0; start < Cut::kWidth; start += Cut::kDimensions) {
      pages.take([&](const Slab& slab) {
        const int lines = most > 0 ? min(Cut::kDimensions, call_.width - start) : 0;
        extend(shared_.queries[threadIdx.y] + start, slab.keys, 0, lines, dots, always);
      });
    }

    // An empty block leaves a query's maximum and weight as they are.
    const auto fold = math::Fold<float>::advance(running.largest, weigh(dots, ends));
    const auto* weights = shared_.weights[threadIdx.y];
    float weight = 0;
#pragma unroll 8
    for (int key = own_first; key < own_count; ++key) {
      weight += weights[key][side()].values[column() % kOwn];
    }
    running.weight = fold(running.weight, weight);

#pragma unroll
    for (int part = 0; part < Cut::kSlabs; ++part) {
      float sums[kOwn][kOwnDimensions] = {};
      pages.take([&](const Slab& slab) {
        if (part * Cut::kDimensions < call_.value_width) {
          extend(weights, slab.values, 0, fewest, sums, always);
          extend(weights, slab.values, fewest, most, sums,
                 [&](int row, int key) { return sees(ends[row], key); });
        }
      });
#pragma unroll
      for (int row = 0; row < kOwn; ++row) {
        const math::Fold<float> row_fold{of_row(fold.keep, row), of_row(fold.take, row)};
        for (int i = 0; i < kOwnDimensions; ++i) {
          float& value = running.values[part][row][i];
          value = ends[row] > 0 ? row_fold(value, sums[row][i]) : value;
        }
      }
    }
  }

  __device__ __forceinline__ void store(const Running& running, bool taking) const {
    const int64_t own_offset =
        taking ? &call_.output.at<std::byte>(token(), head()) - call_.output.data : 0;
#pragma unroll
    for (int row = 0; row < kOwn; ++row) {
      const Line<float> y{call_.output.data + of_row(own_offset, row), call_.output.step};
      const int end = of_row(taking ? call_.value_width : 0, row);
      const float weight = of_row(running.weight, row);
#pragma unroll
      for (int first = 0; first < Cut::kSlabs * kOwnDimensions; first += 4) {
        const int part = first / kOwnDimensions;
        Pack<float, 4> four;
        for (int i = 0; i < 4; ++i) {
          four.values[i] =
              math::normalise(running.values[part][row][first % kOwnDimensions + i], weight);
        }
        y.scatter(part * Cut::kDimensions + column() * kOwnDimensions + first % kOwnDimensions, end,
                  four);
      }
    }
  }

  const AttentionViews& call_;
  Shared& shared_;
  int kv_head_;
  int64_t first_query_;  ///< A KV head's queries are numbered token by token.
};

/// The last tiles see the most keys, and start first. Most need one pass, so the later shares come
/// after them all.
template <typename Cut>
__global__ void __launch_bounds__(kWarps* kWarp, Cut::kWidth <= 64 ? 3 : 2)
    tile_kernel(int64_t tasks, const __grid_constant__ AttentionViews call, int shares) {
  const int64_t kv_heads = call.keys.shape[1];
  const int64_t units = tasks / shares;
  for_each_task(tasks, [&](int64_t task) {
    const int64_t tile = (units - 1 - task % units) / kv_heads;
    Tile<Cut>(call, static_cast<int>(task % kv_heads), tile * Tile<Cut>::kRows)
        .run(static_cast<int>(task / units), shares);
  });
}

template <typename Cut>
void attend_as(const KernelCall& kernel_call, const AttentionCall& call) {
  using Shared = typename Tile<Cut>::Shared;
  static_assert(sizeof(Shared) <= kMostSharedBytes);
  const int64_t units = ceil_div(call.tokens() * call.group(), Tile<Cut>::kRows) * call.kv_heads();
  const int64_t sequences = call.page_table.shape[0];
  const int64_t shares = min64(sequences, ceil_div(4 * gpu_of(kernel_call).sm_count, units));
  launch(kernel_call, tile_kernel<Cut>, {units * shares, dim3(kWarp, kWarps), sizeof(Shared)},
         AttentionViews(call), static_cast<int>(shares));
}

void attend(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  with_page_cut(call, [&](auto cut) { attend_as<decltype(cut)>(kernel_call, call); });
}

}  // namespace

void add_tiled_attention_kernel(Kernels& kernels) {
  kernels.push_back(
      {.name = "attention_tiled", .op = Attention::kName, .run = attend, .token_tiles = {32, 64}});
}

}  // namespace lockstep::cuda
