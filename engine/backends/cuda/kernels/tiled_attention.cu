// Attention for many tokens. A block of threads has 32 queries of one KV head, and passes each page
// through shared memory in slabs of 64 by 64. A warp has eight of the queries; a lane has two keys
// for the scores, and two dimensions of each slab for the values.
#include <climits>

#include "engine/backends/cuda/kernels/attention.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kWarpRows = 8;
constexpr int kRows = kWarps * kWarpRows;
constexpr int kSlab = 64;
static_assert(kSlab == kPageSize && kSlab == 2 * kWarp);

/// One value for each of a warp's queries.
struct alignas(16) RowValues {
  float values[kWarpRows];
};

template <int Slabs>
struct Shared {
  RowValues queries[kWarps][Slabs * kSlab];
  RowValues weights[kWarps][kSlab];
  float2 slab[kSlab][kWarp];
  int sequences[kRows];  ///< -1 past the last query.
  int end_keys[kRows];
};

using Sums = float2[kWarpRows];

template <typename Element, int Slabs>
class Tile {
 public:
  __device__ __forceinline__ Tile(const AttentionViews& call, Shared<Slabs>& shared,
                                  int64_t kv_head, int64_t first_query)
      : call_(call), shared_(shared), kv_head_(kv_head), first_query_(first_query) {}

  /// Queries of several sequences take turns, since each turn reads one sequence's pages.
  __device__ __forceinline__ void run() {
    load_queries();
    for (int first = 0, end = 0; first < kRows && shared_.sequences[first] >= 0; first = end) {
      int keys = 0;
      int behind = INT_MAX;  // The keys that lie behind every window.
      for (; end < kRows && shared_.sequences[end] == shared_.sequences[first]; ++end) {
        keys = max(keys, shared_.end_keys[end]);
        behind = min(behind, max(0, shared_.end_keys[end] - call_.window));
      }
      const int own_row = warp() * kWarpRows + lane() % kWarpRows;
      const int own_end = own_row >= first && own_row < end ? shared_.end_keys[own_row] : 0;
      for (int64_t block = behind / kPageSize; block * kPageSize < keys; ++block) {
        attend_block(call_.page(shared_.sequences[first], block), keys_in_block(keys, block),
                     static_cast<int>(larger(0, own_end - block * kPageSize)));
      }
    }
    store();
    __syncthreads();
  }

 private:
  static __device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x); }
  static __device__ __forceinline__ int warp() { return static_cast<int>(threadIdx.y); }

  /// Lane r, and each eighth lane after it, keeps what belongs to the warp's query r alone.
  template <typename Value>
  static __device__ __forceinline__ Value of_row(Value own, int row) {
    return __shfl_sync(kAllLanes, own, row);
  }

  __device__ __forceinline__ int64_t query_of(int row) const {
    return first_query_ + (warp() * kWarpRows + row);
  }

  __device__ __forceinline__ int64_t token_of(int row) const { return query_of(row) / call_.group; }

  __device__ __forceinline__ int64_t head_of(int row) const {
    return kv_head_ * call_.group + query_of(row) % call_.group;
  }

  __device__ __forceinline__ void load_queries() {
    const int row = lane() % kWarpRows;
    const int64_t token = token_of(row);
    const int64_t head = head_of(row);
    const bool inside = token < call_.queries.shape[0];
    for (int i = lane() / kWarpRows; i < call_.width; i += kWarp / kWarpRows) {
      shared_.queries[warp()][i].values[row] =
          inside ? call_.queries.at<const float>(token, head, i) : 0;
    }
    if (lane() < kWarpRows) {
      shared_.sequences[warp() * kWarpRows + row] = inside ? call_.sequence(token) : -1;
      shared_.end_keys[warp() * kWarpRows + row] = inside ? call_.end_key(token) : 0;
    }
    __syncthreads();
  }

  /// `lines` by `columns` elements from `start`. Columns beyond are zeros, and dead cells are not
  /// read.
  __device__ __forceinline__ void load_slab(const std::byte* start, int64_t line_stride, int lines,
                                            int64_t column_stride, int columns) {
    const int column = warp() % 2 * kWarp + lane();
    const std::byte* source = start + column * column_stride;
    __syncthreads();
#pragma unroll 16
    for (int line = warp() / 2; line < kSlab; line += kWarps / 2) {
      const bool inside = line < lines && column < columns;
      const Element element =
          inside ? *reinterpret_cast<const Element*>(source + line * line_stride) : Element{};
      reinterpret_cast<float*>(shared_.slab[line])[column] = widen(element);
    }
    __syncthreads();
  }

  /// Extends the chains by lines [first, end) of the slab, for the rows that `takes` a line.
  template <typename Takes>
  __device__ __forceinline__ void extend(const RowValues* factors, int first, int end, Sums& sums,
                                         const Takes& takes) const {
#pragma unroll 4
    for (int line = first; line < end; ++line) {
      const float2 pair = shared_.slab[line][lane()];
      const RowValues factor = factors[line];
#pragma unroll
      for (int row = 0; row < kWarpRows; ++row) {
        if (takes(row, line)) {
          sums[row] = {math::fused(factor.values[row], pair.x, sums[row].x),
                       math::fused(factor.values[row], pair.y, sums[row].y)};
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
  __device__ __forceinline__ float weigh(const Sums& dots, const int (&ends)[kWarpRows]) {
    RowValues weights[2];
    float own_largest = math::kLowest;
#pragma unroll
    for (int row = 0; row < kWarpRows; ++row) {
      const float2 scores{dots[row].x * call_.scale, dots[row].y * call_.scale};
      float largest =
          sees(ends[row], 2 * lane()) ? math::maximum(scores.x, math::kLowest) : math::kLowest;
      largest =
          warp_max(sees(ends[row], 2 * lane() + 1) ? math::maximum(scores.y, largest) : largest);
      weights[0].values[row] = math::softmax_weight(scores.x - largest);
      weights[1].values[row] = math::softmax_weight(scores.y - largest);
      own_largest = row == lane() % kWarpRows ? largest : own_largest;
    }
    shared_.weights[warp()][2 * lane()] = weights[0];
    shared_.weights[warp()][2 * lane() + 1] = weights[1];
    __syncwarp();
    return own_largest;
  }

  /// The page has `keys` up to the last that some query sees. This lane's own query ends at
  /// `own_end`, counted from the page's start.
  __device__ __forceinline__ void attend_block(int64_t page, int keys, int own_end) {
    const int own_first = max(0, own_end - call_.window);
    own_end = own_first < kSlab ? own_end : 0;
    const int own_count = min(own_end, kSlab);
    int ends[kWarpRows];
#pragma unroll
    for (int row = 0; row < kWarpRows; ++row) {
      ends[row] = of_row(own_end, row);
    }
    // All of the warp's queries see the first `fewest` keys, and none sees past `most`.
    const int fewest = __reduce_min_sync(kAllLanes, own_first == 0 ? own_count : 0);
    const int most = __reduce_max_sync(kAllLanes, own_count);
    const auto always = [](int /*row*/, int /*line*/) { return true; };

    Sums dots = {};
    for (int first = 0; first < call_.width; first += kSlab) {
      const int lines = min(kSlab, call_.width - first);
      load_slab(&call_.keys.at<std::byte>(page, kv_head_, 0, first), call_.keys.strides[3], lines,
                call_.keys.strides[2], keys);
      extend(shared_.queries[warp()] + first, 0, most > 0 ? lines : 0, dots, always);
    }

    // An empty block leaves a query's maximum and weight as they are.
    const auto fold = math::Fold<float>::advance(largest_, weigh(dots, ends));
    float weight = 0;
    for (int key = own_first; key < own_count; ++key) {
      weight += shared_.weights[warp()][key].values[lane() % kWarpRows];
    }
    weight_ = fold(weight_, weight);

#pragma unroll
    for (int slab = 0; slab < Slabs; ++slab) {
      load_slab(&call_.values.at<std::byte>(page, kv_head_, 0, int64_t{slab} * kSlab),
                call_.values.strides[2], keys, call_.values.strides[3], call_.width - slab * kSlab);
      Sums sums = {};
      extend(shared_.weights[warp()], 0, fewest, sums, always);
      extend(shared_.weights[warp()], fewest, most, sums,
             [&](int row, int key) { return sees(ends[row], key); });
#pragma unroll
      for (int row = 0; row < kWarpRows; ++row) {
        const math::Fold<float> row_fold{of_row(fold.keep, row), of_row(fold.take, row)};
        float2& running = values_[slab][row];
        running = ends[row] > 0
                      ? float2{row_fold(running.x, sums[row].x), row_fold(running.y, sums[row].y)}
                      : running;
      }
    }
  }

  __device__ __forceinline__ void store() const {
    const int64_t own_token = token_of(lane() % kWarpRows);
    const int64_t own_head = head_of(lane() % kWarpRows);
#pragma unroll
    for (int row = 0; row < kWarpRows; ++row) {
      const int64_t token = of_row(own_token, row);
      const int64_t head = of_row(own_head, row);
      const float weight = of_row(weight_, row);
#pragma unroll
      for (int part = 0; part < 2 * Slabs; ++part) {
        const int i = part / 2 * kSlab + 2 * lane() + part % 2;
        const float2 pair = values_[part / 2][row];
        if (token < call_.output.shape[0] && i < call_.width) {
          call_.output.at<float>(token, head, i) =
              math::normalise(part % 2 == 0 ? pair.x : pair.y, weight);
        }
      }
    }
  }

  const AttentionViews& call_;
  Shared<Slabs>& shared_;
  int64_t kv_head_;
  int64_t first_query_;  ///< A KV head's queries are numbered token by token.
  float largest_ = math::kLowest;
  float weight_ = 0;
  Sums values_[Slabs] = {};
};

/// The last tiles see the most keys, and start first.
template <typename Element, int Slabs>
__global__ void __launch_bounds__(kWarps* kWarp)
    tile_kernel(int64_t tasks, const __grid_constant__ AttentionViews call) {
  extern __shared__ uint4 shared[];
  const int64_t kv_heads = call.keys.shape[1];
  for_each_task(tasks, [&](int64_t task) {
    const int64_t tile = (tasks - 1 - task) / kv_heads;
    Tile<Element, Slabs>(call, *reinterpret_cast<Shared<Slabs>*>(shared), task % kv_heads,
                         tile * kRows)
        .run();
  });
}

template <int Slabs>
void attend_with(const KernelCall& kernel_call, const AttentionCall& call) {
  const int64_t tasks = ceil_div(call.tokens() * call.group(), kRows) * call.kv_heads();
  launch(kernel_call,
         call.keys.dtype == DType::kF16 ? tile_kernel<Half, Slabs> : tile_kernel<float, Slabs>,
         {tasks, dim3(kWarp, kWarps), sizeof(Shared<Slabs>)}, AttentionViews(call));
}

void attend(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  switch (ceil_div(call.head_width(), kSlab)) {
    case 1:
      return attend_with<1>(kernel_call, call);
    case 2:
      return attend_with<2>(kernel_call, call);
    default:
      return attend_with<Attention::kMaxHeadWidth / kSlab>(kernel_call, call);
  }
}

}  // namespace

void add_tiled_attention_kernel(Kernels& kernels) {
  kernels.push_back(
      {.name = "attention_tiled", .op = Attention::kName, .run = attend, .token_tiles = {kRows}});
}

}  // namespace lockstep::cuda
