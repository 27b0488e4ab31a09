// Attention for a tile of queries. Lanes run across keys for the scores, across a head's dimensions
// for the values, and across queries for the fold.
#pragma once

#include "engine/backends/cpu/simd/chains.h"
#include "engine/math/attention.h"
#include "engine/ops/orders.h"

namespace lockstep::cpu {

template <typename S, typename Element>
class AttentionRoutine {
 public:
  static void attend(const AttentionTile& tile) {
    AttentionRoutine routine(tile);
    int64_t end = 0;
    for (int64_t row = 0; row < tile.rows; ++row) {
      end = larger(end, tile.end_keys[row]);
    }
    for (int64_t block = 0; block * kPageSize < end; ++block) {
      if (!routine.count_keys(block)) {
        continue;
      }
      routine.score(page(tile.keys, tile.pages[block]));
      routine.weigh();
      routine.sum_values(page(tile.values, tile.pages[block]));
      routine.fold();
    }
    routine.finish();
  }

 private:
  using Vec = typename S::Vec;
  static constexpr int64_t kRows = AttentionTile::kMaxRows;
  static_assert(kRows <= kLanes);

  explicit AttentionRoutine(const AttentionTile& tile) : tile_(tile), width_(tile.head_width) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      __builtin_memcpy(queries_ + row * width_, tile.queries[row], width_ * sizeof(float));
    }
    __builtin_memset(running_values_, 0, tile.rows * width_ * sizeof(float));
  }

  static const Element* page(const AttentionTile::Cache& cache, int64_t index) {
    return reinterpret_cast<const Element*>(cache.data + index * cache.page_stride);
  }

  /// Whether any query sees into this block.
  bool count_keys(int64_t block) {
    most_keys_ = 0;
    for (int64_t row = 0; row < tile_.rows; ++row) {
      const int64_t first = larger(0, tile_.first_keys[row] - block * kPageSize);
      const int64_t end = smaller(kPageSize, tile_.end_keys[row] - block * kPageSize);
      skipped_[row] = first < end ? first : 0;
      keys_[row] = first < end ? end : 0;
      most_keys_ = larger(most_keys_, keys_[row]);
    }
    return most_keys_ > 0;
  }

  /// Lanes past a query's keys may score dead cells; weigh() drops them.
  void score(const Element* keys) {
    ChainRoutines<S, Element>::run({.a = queries_,
                                    .a_stride = width_,
                                    .rows = tile_.rows,
                                    .b = keys,
                                    .b_step = tile_.keys.line_stride,
                                    .b_stride = kLanes,
                                    .vectors = ceil_div(most_keys_, kLanes),
                                    .length = width_,
                                    .y = weights_,
                                    .y_stride = kPageSize});
  }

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
    }
    for (int64_t row = 0; row < tile_.rows; ++row) {
      float sum = 0;
      for (int64_t key = skipped_[row]; key < keys_[row]; ++key) {
        sum += weights_[row * kPageSize + key];
      }
      block_weight_[row] = sum;
    }
  }

  /// Neighbours that see the same keys go together; no query touches a value that it cannot see.
  void sum_values(const Element* values) {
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
                                      .y_stride = width_});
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
  alignas(64) float queries_[kRows * kChunk];
  alignas(64) float weights_[kRows * kPageSize];  ///< First the block's dot products.
  alignas(64) float block_values_[kRows * kChunk];
  alignas(64) float running_values_[kRows * kChunk];
  alignas(64) float block_max_[kLanes] = {};
  alignas(64) float block_weight_[kLanes] = {};
  int64_t keys_[kRows] = {};     ///< Of the block, up to the last that each query sees.
  int64_t skipped_[kRows] = {};  ///< Those of them that lie behind its window.
  int64_t most_keys_ = 0;
  const AttentionTile& tile_;
  int64_t width_;
};

}  // namespace lockstep::cpu
