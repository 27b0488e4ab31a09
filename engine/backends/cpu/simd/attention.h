// Attention for a tile of queries. Lanes run across keys for the scores, across a head's dimensions
// for the values, and across queries for the fold.
#pragma once

#include "engine/backends/cpu/simd/chains.h"
#include "engine/math/attention.h"
#include "engine/ops/attention.h"

namespace lockstep::cpu {

template <typename S, typename Element>
class AttentionRoutine {
 public:
  static constexpr AttentionRoutines table() { return {attend, sum_blocks, fold_blocks}; }

 private:
  using Vec = typename S::Vec;
  static constexpr int64_t kRows = AttentionTile::kMaxRows;
  static_assert(kRows <= kLanes);

  static void attend(const AttentionTile& tile) {
    AttentionRoutine routine(tile);
    for (int64_t block = 0; block < routine.blocks_; ++block) {
      if (routine.count_keys(block)) {
        routine.sum(block);
        routine.fold();
      }
    }
    routine.finish();
  }

  static void sum_blocks(const AttentionTile& tile, int64_t first, int64_t end, float* sums) {
    AttentionRoutine routine(tile);
    for (int64_t block = first; block < end; ++block) {
      if (routine.count_keys(block)) {
        routine.sum(block);
        routine.for_each_sum(block, [&](const float* own, int64_t offset, int64_t count) {
          __builtin_memcpy(sums + offset, own, count * sizeof(float));
        });
      }
    }
  }

  static void fold_blocks(const AttentionTile& tile, const float* sums) {
    AttentionRoutine routine(tile);
    for (int64_t block = 0; block < routine.blocks_; ++block) {
      if (routine.count_keys(block)) {
        routine.for_each_sum(block, [&](float* own, int64_t offset, int64_t count) {
          __builtin_memcpy(own, sums + offset, count * sizeof(float));
        });
        routine.fold();
      }
    }
    routine.finish();
  }

  explicit AttentionRoutine(const AttentionTile& tile) : tile_(tile), width_(tile.value_dim) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      __builtin_memcpy(queries_ + row * tile.head_dim, tile.queries[row],
                       tile.head_dim * sizeof(float));
      blocks_ = max64(blocks_, ceil_div(tile.end_keys[row], kPageSize));
    }
    __builtin_memset(running_values_, 0, tile.rows * width_ * sizeof(float));
    if (tile.has_sinks) {
      running_max_ = S::load_first(tile.sinks, tile.rows);
      running_weight_ = Vec(1.0F);
    }
  }

  const std::byte* page(const AttentionTile::Cache& cache, int64_t block) const {
    return cache.data + tile_.pages[block] * cache.page_stride;
  }

  /// Each half prefetches what the next one reads.
  void sum(int64_t block) {
    const std::byte* keys = page(tile_.keys, block);
    const std::byte* values = page(tile_.values, block);
    score(reinterpret_cast<const Element*>(keys), values - keys);
    weigh();
    add_weights();
    sum_values(reinterpret_cast<const Element*>(values),
               page(tile_.keys, min64(block + 1, blocks_ - 1)) - values);
  }

  /// Calls `visit(floats, offset, count)` for what fold() needs of a block, with its place among
  /// the sums of all blocks.
  template <typename Visit>
  void for_each_sum(int64_t block, const Visit& visit) {
    const int64_t rows = tile_.rows;
    const int64_t first = block * rows * (width_ + AttentionTile::kExtraSums);
    visit(block_max_, first, rows);
    visit(block_weight_, first + rows, rows);
    visit(block_values_, first + 2 * rows, rows * width_);
  }

  /// Whether any query sees into this block.
  bool count_keys(int64_t block) {
    most_keys_ = 0;
    for (int64_t row = 0; row < tile_.rows; ++row) {
      const int64_t first = max64(0, tile_.first_keys[row] - block * kPageSize);
      const int64_t end = min64(kPageSize, tile_.end_keys[row] - block * kPageSize);
      skipped_[row] = first < end ? first : 0;
      keys_[row] = first < end ? end : 0;
      most_keys_ = max64(most_keys_, keys_[row]);
    }
    return most_keys_ > 0;
  }

  /// Lanes past a query's keys may score dead cells; weigh() drops them.
  void score(const Element* keys, int64_t ahead) {
    ChainRoutines<S, Element>::run({.a = queries_,
                                    .a_stride = tile_.head_dim,
                                    .rows = tile_.rows,
                                    .b = keys,
                                    .b_step = tile_.keys.line_stride,
                                    .b_stride = kLanes,
                                    .vectors = ceil_div(most_keys_, kLanes),
                                    .length = tile_.head_dim,
                                    .y = weights_,
                                    .y_stride = kPageSize,
                                    .ahead = ahead});
  }

  /// Keys that a query cannot see get the weight zero, which changes no sum of weights.
  void weigh() {
    const Vec scale(tile_.scale);
    for (int64_t row = 0; row < tile_.rows; ++row) {
      float* line = weights_ + row * kPageSize;
      for (int64_t key = 0; key < skipped_[row]; ++key) {
        line[key] = line[skipped_[row]];  // A copy of a visible score cannot move the maximum.
      }
      Vec largest(math::kLowest);
      for (int64_t key = 0; key < keys_[row]; key += kLanes) {
        largest =
            maximum(S::keep_first(S::load(line + key) * scale, keys_[row] - key, largest), largest);
      }
      block_max_[row] = S::fold_max(largest);
      for (int64_t key = 0; key < keys_[row]; key += kLanes) {
        S::store(line + key,
                 math::softmax_weight(S::load(line + key) * scale - Vec(block_max_[row])));
      }
      for (int64_t key = 0; key < skipped_[row]; ++key) {
        line[key] = 0;
      }
      for (int64_t key = keys_[row]; key < most_keys_; ++key) {
        line[key] = 0;
      }
    }
  }

  /// A query's weights are added in key order, so several queries go side by side.
  template <int Rows = 6>
  void add_weights(int64_t row = 0) {
    for (; row + Rows <= tile_.rows; row += Rows) {
      float sums[Rows] = {};
      for (int64_t key = 0; key < most_keys_; ++key) {
#pragma GCC unroll 6
        for (int r = 0; r < Rows; ++r) {
          sums[r] += weights_[(row + r) * kPageSize + key];
        }
      }
      __builtin_memcpy(block_weight_ + row, sums, sizeof(sums));
    }
    if constexpr (Rows > 1) {
      add_weights<Rows - 1>(row);
    }
  }

  /// Neighbours that see the same keys go together; no query touches a value that it cannot see.
  void sum_values(const Element* values, int64_t ahead) {
    for (int64_t row = 0, end = 0; row < tile_.rows; row = end) {
      while (end < tile_.rows && keys_[end] == keys_[row] && skipped_[end] == skipped_[row]) {
        ++end;
      }
      ChainRoutines<S, Element>::run({.a = weights_ + row * kPageSize + skipped_[row],
                                      .a_stride = kPageSize,
                                      .rows = end - row,
                                      .b = values + skipped_[row] * tile_.values.line_stride,
                                      .b_step = tile_.values.line_stride,
                                      .b_stride = kLanes,
                                      .vectors = width_ / kLanes,
                                      .length = keys_[row] - skipped_[row],
                                      .y = block_values_ + row * width_,
                                      .y_stride = width_,
                                      .ahead = ahead});
    }
  }

  /// An empty block leaves a query's maximum and weight as they are; its values are skipped, since
  /// adding zero would turn -0 into +0.
  void fold() {
    const auto factors = math::Fold<Vec>::advance(running_max_, S::load(block_max_));
    running_weight_ = factors(running_weight_, S::load(block_weight_));
    alignas(64) float keep[kLanes];
    alignas(64) float take[kLanes];
    S::store(keep, factors.keep);
    S::store(take, factors.take);
    for (int64_t row = 0; row < tile_.rows; ++row) {
      const math::Fold<Vec> row_factors{Vec(keep[row]), Vec(take[row])};
      for (int64_t i = row * width_; keys_[row] > 0 && i < (row + 1) * width_; i += kLanes) {
        S::store(running_values_ + i,
                 row_factors(S::load(running_values_ + i), S::load(block_values_ + i)));
      }
    }
  }

  void finish() {
    alignas(64) float weights[kLanes];
    S::store(weights, running_weight_);
    for (int64_t row = 0; row < tile_.rows; ++row) {
      for (int64_t i = 0; i < width_; i += kLanes) {
        S::store(tile_.outputs[row] + i,
                 math::normalise(S::load(running_values_ + row * width_ + i), weights[row]));
      }
    }
  }

  Vec running_max_{math::kLowest};
  Vec running_weight_{0.0F};
  alignas(64) float queries_[kRows * Attention::kMaxHeadDim];
  alignas(64) float weights_[kRows * kPageSize];  ///< First the block's dot products.
  alignas(64) float block_values_[kRows * Attention::kMaxHeadDim];
  alignas(64) float running_values_[kRows * Attention::kMaxHeadDim];
  alignas(64) float block_max_[kLanes] = {};
  alignas(64) float block_weight_[kLanes] = {};
  int64_t keys_[kRows] = {};     ///< Of the block, up to the last that each query sees.
  int64_t skipped_[kRows] = {};  ///< Those of them that lie behind its window.
  int64_t most_keys_ = 0;
  int64_t blocks_ = 0;
  const AttentionTile& tile_;
  int64_t width_;  ///< Of a value.
};

}  // namespace lockstep::cpu
