#include "engine/math/attention.h"

#include <array>

#include "engine/backends/attention_call.h"
#include "engine/backends/cpu/kernels/table.h"

namespace lockstep::cpu {
namespace {

/// Softmax-weighted sums over some keys, relative to their own largest score.
struct Sums {
  float max = math::kLowest;
  float weight = 0;
  std::array<float, Attention::kMaxHeadWidth> values{};
};

template <typename Element>
Sums block_sums(const AttentionCall& call, int64_t token, int64_t head, int64_t block) {
  const int64_t page = call.page(token, block);
  const int64_t kv_head = head / call.group();
  const int64_t first = larger(0, call.first_key(token) - block * kPageSize);
  const int64_t end = smaller(kPageSize, call.end_key(token) - block * kPageSize);
  Sums sums;
  std::array<float, kPageSize> scores;
  for (int64_t key = first; key < end; ++key) {
    float dot = 0;
    for (int64_t i = 0; i < call.head_width(); ++i) {
      const float element = widen(call.keys.at<const Element>(page, kv_head, key, i));
      dot = math::fused(call.queries.at<const float>(token, head, i), element, dot);
    }
    scores[key] = dot * call.scale;
    sums.max = math::maximum(scores[key], sums.max);
  }
  for (int64_t key = first; key < end; ++key) {
    const float weight = math::softmax_weight(scores[key] - sums.max);
    sums.weight += weight;
    for (int64_t i = 0; i < call.head_width(); ++i) {
      const float element = widen(call.values.at<const Element>(page, kv_head, key, i));
      sums.values[i] = math::fused(weight, element, sums.values[i]);
    }
  }
  return sums;
}

void attention_scalar(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  const auto sum_block = call.keys.dtype == DType::kF16 ? block_sums<Half> : block_sums<float>;
  pool_of(kernel_call).for_each(call.tokens() * call.heads(), [&](int64_t row, int /*worker*/) {
    const int64_t token = row / call.heads();
    const int64_t head = row % call.heads();
    Sums running;
    for (int64_t block = call.first_key(token) / kPageSize; block * kPageSize < call.end_key(token);
         ++block) {
      const Sums sums = sum_block(call, token, head, block);
      const auto fold = math::Fold<float>::advance(running.max, sums.max);
      running.weight = fold(running.weight, sums.weight);
      for (int64_t i = 0; i < call.head_width(); ++i) {
        running.values[i] = fold(running.values[i], sums.values[i]);
      }
    }
    for (int64_t i = 0; i < call.head_width(); ++i) {
      call.output.at<float>(token, head, i) = math::normalise(running.values[i], running.weight);
    }
  });
}

AttentionTile::Cache head_of(const TensorView& cache, int64_t kv_head, int line_axis) {
  return {cache.data + kv_head * cache.strides[1], cache.strides[0],
          cache.strides[line_axis] / info(cache.dtype).block_bytes};
}

/// A KV head's queries are numbered token by token. This attends to queries [first, end).
void attend_queries(const Routines& routines, const AttentionCall& call, int64_t kv_head,
                    int64_t first, int64_t end) {
  AttentionTile tile{.keys = head_of(call.keys, kv_head, 3),
                     .values = head_of(call.values, kv_head, 2),
                     .head_width = call.head_width(),
                     .scale = call.scale};
  for (int64_t query = first; query < end; ++query) {
    const int64_t token = query / call.group();
    const int64_t head = kv_head * call.group() + query % call.group();
    tile.queries[tile.rows] = &call.queries.at<const float>(token, head);
    tile.outputs[tile.rows] = &call.output.at<float>(token, head);
    tile.first_keys[tile.rows] = call.first_key(token);
    tile.end_keys[tile.rows] = call.end_key(token);
    ++tile.rows;
    if (query + 1 == end || call.sequence((query + 1) / call.group()) != call.sequence(token)) {
      tile.pages = &call.page_table.at<const int32_t>(call.sequence(token));
      (call.keys.dtype == DType::kF16 ? routines.attend_f16 : routines.attend_f32)(tile);
      tile.rows = 0;
    }
  }
}

void attention_vector(const Routines& routines, const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  const int64_t queries = call.tokens() * call.group();
  const int64_t tiles = ceil_div(queries, AttentionTile::kMaxRows);
  pool_of(kernel_call).for_each(call.kv_heads() * tiles, [&](int64_t task, int /*worker*/) {
    const int64_t first = task % tiles * AttentionTile::kMaxRows;
    attend_queries(routines, call, task / tiles, first,
                   smaller(queries, first + AttentionTile::kMaxRows));
  });
}

bool suits_vectors(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  return call.head_width() % kLanes == 0 && call.has_native_cache() &&
         call.queries.has_dense_rows() && call.output.has_dense_rows() &&
         call.page_table.has_dense_rows();
}

}  // namespace

void add_attention_kernels(KernelTable& table) {
  table.add_vectors(
      {.op = Attention::kName, .accepts = suits_vectors, .token_tiles = {AttentionTile::kMaxRows}},
      attention_vector);
  table.add_scalar({.op = Attention::kName, .run = attention_scalar});
}

}  // namespace lockstep::cpu
