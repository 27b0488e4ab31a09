// How a block of threads reads a sequence's pages: through shared memory, a slab at a time, with
// the next one on its way. A slab has some dimensions of all of a page's keys, or of its values.
#pragma once

#include "engine/backends/cuda/kernels/attention.cuh"

namespace lockstep::cuda {

/// A head is `Slabs` times `Dimensions` wide, at most.
template <typename CacheElement, int Dimensions, int Slabs>
struct PageCut {
  using Element = CacheElement;
  static constexpr int kDimensions = Dimensions;
  static constexpr int kSlabs = Slabs;
  static constexpr int kWidth = Dimensions * Slabs;

  union alignas(16) Slab {
    Element keys[Dimensions][kPageSize];
    Element values[kPageSize][Dimensions];
  };
};

/// Calls `action(PageCut{})` for the smallest cut that holds a head, in slabs of up to 16 KiB.
template <typename Action>
void with_page_cut(const AttentionCall& call, const Action& action) {
  static_assert(Attention::kMaxHeadDim == 576);
  const bool halves = call.keys.dtype == DType::kF16;
  if (call.head_dim() <= 64) {
    halves ? action(PageCut<Half, 64, 1>{}) : action(PageCut<float, 64, 1>{});
  } else if (call.head_dim() <= 128) {
    halves ? action(PageCut<Half, 128, 1>{}) : action(PageCut<float, 64, 2>{});
  } else if (call.head_dim() <= 256) {
    halves ? action(PageCut<Half, 128, 2>{}) : action(PageCut<float, 64, 4>{});
  } else {
    halves ? action(PageCut<Half, 128, 5>{}) : action(PageCut<float, 64, 9>{});
  }
}

/// Some blocks of one KV head of a sequence: `first`, and each `step` after it that has a key
/// before `end_key`.
struct PageWalk {
  int sequence;
  int kv_head;
  int first;
  int step;
  int end_key;

  __device__ bool has(int block) const { return int64_t{block} * kPageSize < end_key; }
};

/// What a thread copies at once.
template <typename Element>
using SlabPiece = Pack<Element, 16 / sizeof(Element)>;

/// Gives each page's slabs of keys, and then of values. Cells from the walk's end on are not read.
/// All threads of the block must make every call.
template <typename Cut>
class PageReader {
 public:
  using Element = typename Cut::Element;
  using Slab = typename Cut::Slab;

  __device__ __forceinline__ PageReader(const AttentionViews& call, const PageWalk& walk,
                                        Slab (&slabs)[2])
      : call_(call), walk_(walk), slabs_(slabs), block_(walk.first) {
    // The first slab is started last: where keys end within a piece, a thread waits for them.
    const int64_t page = walk.has(block_) ? call.page(walk.sequence, block_) : 0;
#pragma unroll 1
    for (int part = 1; part >= 0 && walk.has(block_); --part) {
      start_part(page, part);
    }
    close_part();
    close_part();
  }

  /// Calls `use(slab)` for the next slab.
  template <typename Use>
  __device__ __forceinline__ void take(const Use& use) {
    cp_async_wait<1>();
    __syncthreads();
    use(static_cast<const Slab&>(slabs_[part_ % 2]));
    __syncthreads();
    if (walk_.has(block_)) {
      start_part(call_.page(walk_.sequence, block_), part_);
    }
    close_part();
  }

 private:
  /// `lines` by `columns` elements from `start`. The rest of those lines become zeros.
  template <int Lines, int Columns>
  static __device__ __forceinline__ void start_slab(Element (&slab)[Lines][Columns],
                                                    std::byte* start, int64_t line_stride,
                                                    int lines, int64_t column_stride, int columns) {
    using Piece = SlabPiece<Element>;
    constexpr int kAtOnce = sizeof(Piece) / sizeof(Element);
    constexpr int kAcross = Columns / kAtOnce;
    const auto piece_at = [&](int line, int piece) -> Piece& {
      return reinterpret_cast<Piece*>(slab[line])[piece];
    };
    const int thread = static_cast<int>(threadIdx.y * kWarp + threadIdx.x);
    const int threads = static_cast<int>(blockDim.y * kWarp);
    const bool dense = column_stride == sizeof(Element) &&
                       (reinterpret_cast<uintptr_t>(start) | line_stride) % sizeof(Piece) == 0;
    // cp.async counts as a read of the whole piece, so it is used only for full pieces.
    const int full = dense ? columns / kAtOnce : 0;
    const int live = (columns + kAtOnce - 1) / kAtOnce;
    const int own = thread % kAcross;
    const int down = threads / kAcross;
    if (own < full) {
      std::byte* source = start + thread / kAcross * line_stride + own * sizeof(Piece);
#pragma unroll 4
      for (int line = thread / kAcross; line < lines; line += down, source += down * line_stride) {
        cp_async(&piece_at(line, own), source, sizeof(Piece));
      }
    } else if (own >= live) {
#pragma unroll 1
      for (int line = thread / kAcross; line < lines; line += down) {
        piece_at(line, own) = {};
      }
    }
#pragma unroll 1
    for (int index = full * Lines + thread; index < live * Lines; index += threads) {
      const int first = index / Lines * kAtOnce;
      if (const int line = index % Lines; line < lines) {
        const Line<const Element> cells{start + line * line_stride + first * column_stride,
                                        column_stride};
        piece_at(line, index / Lines) = cells.template gather<kAtOnce>(0, columns - first);
      }
    }
  }

  __device__ __forceinline__ void start_part(int64_t page, int part) {
    const int keys = keys_in_block(walk_.end_key, block_);
    const int first = part % Cut::kSlabs * Cut::kDimensions;
    const int dimensions =
        min(Cut::kDimensions, (part < Cut::kSlabs ? call_.width : call_.value_width) - first);
    Slab& slab = slabs_[part % 2];
    if (part < Cut::kSlabs) {
      start_slab(slab.keys, &call_.keys.at<std::byte>(page, walk_.kv_head, 0, first),
                 call_.keys.strides[3], dimensions, call_.keys.strides[2], keys);
    } else if (dimensions > 0) {
      start_slab(slab.values, &call_.values.at<std::byte>(page, walk_.kv_head, 0, first),
                 call_.values.strides[2], keys, call_.values.strides[3], dimensions);
    }
  }

  __device__ __forceinline__ void close_part() {
    cp_async_commit();
    part_ = (part_ + 1) % (2 * Cut::kSlabs);
    block_ += part_ == 0 ? walk_.step : 0;
  }

  const AttentionViews& call_;
  PageWalk walk_;
  Slab (&slabs_)[2];
  // What to start next. The slab that is taken next is two before it, and so has the same parity.
  int block_;
  int part_ = 0;
};

}  // namespace lockstep::cuda
