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
  std::array<float, Attention::kMaxHeadDim> values{};
};

template <typename Element>
Sums block_sums(const AttentionCall& call, int64_t token, int64_t head, int64_t block) {
  const int64_t page = call.page(token, block);
  const int64_t kv_head = head / call.group();
  const int64_t first = max64(0, call.first_key(token) - block * kPageSize);
  const int64_t end = min64(kPageSize, call.end_key(token) - block * kPageSize);
  Sums sums;
  std::array<float, kPageSize> scores;
  for (int64_t key = first; key < end; ++key) {
    float dot = 0;
    for (int64_t i = 0; i < call.head_dim(); ++i) {
      const float element = widen(call.keys.at<const Element>(page, kv_head, key, i));
      dot = math::fma(call.queries.at<const float>(token, head, i), element, dot);
    }
    scores[key] = dot * call.scale;
    sums.max = math::maximum(scores[key], sums.max);
  }
  for (int64_t key = first; key < end; ++key) {
    const float weight = math::softmax_weight(scores[key] - sums.max);
    sums.weight += weight;
    for (int64_t i = 0; i < call.value_dim(); ++i) {
      const float element = widen(call.values.at<const Element>(page, kv_head, key, i));
      sums.values[i] = math::fma(weight, element, sums.values[i]);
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
    Sums running = call.has_sinks() ? Sums{call.sinks.at<const float>(head), 1} : Sums{};
    for (int64_t block = call.first_key(token) / kPageSize; block * kPageSize < call.end_key(token);
         ++block) {
      const Sums sums = sum_block(call, token, head, block);
      const auto fold = math::Fold<float>::advance(running.max, sums.max);
      running.weight = fold(running.weight, sums.weight);
      for (int64_t i = 0; i < call.value_dim(); ++i) {
        running.values[i] = fold(running.values[i], sums.values[i]);
      }
    }
    for (int64_t i = 0; i < call.value_dim(); ++i) {
      call.output.at<float>(token, head, i) = math::normalise(running.values[i], running.weight);
    }
  });
}

AttentionTile::Cache head_of(const TensorView& cache, int64_t kv_head, int line_axis) {
  return {cache.data + kv_head * cache.strides[1], cache.strides[0],
          cache.strides[line_axis] / info(cache.dtype).block_bytes};
}

const AttentionRoutines& routines_for(const Routines& routines, const AttentionCall& call) {
  return call.keys.dtype == DType::kF16 ? routines.attention_f16 : routines.attention_f32;
}

/// The queries of each KV head, numbered token by token, in runs of at most a tile.
class QueryRuns {
 public:
  explicit QueryRuns(const AttentionCall& call)
      : call_(call),
        queries_(call.tokens() * call.group()),
        runs_(ceil_div(queries_, AttentionTile::kMaxRows)) {}

  int64_t count() const { return call_.kv_heads() * runs_; }

  /// Calls `action(tile, before)` for each sequence in a run. `before` counts the queries of all
  /// earlier tiles.
  template <typename Action>
  void for_each_tile(int64_t run, const Action& action) const {
    const int64_t kv_head = run / runs_;
    const int64_t first = run % runs_ * AttentionTile::kMaxRows;
    const int64_t end = min64(queries_, first + AttentionTile::kMaxRows);
    AttentionTile tile{.keys = head_of(call_.keys, kv_head, 3),
                       .values = head_of(call_.values, kv_head, 2),
                       .head_dim = call_.head_dim(),
                       .value_dim = call_.value_dim(),
                       .has_sinks = call_.has_sinks(),
                       .scale = call_.scale};
    for (int64_t query = first; query < end; ++query) {
      const int64_t token = query / call_.group();
      const int64_t head = kv_head * call_.group() + query % call_.group();
      tile.queries[tile.rows] = &call_.queries.at<const float>(token, head);
      tile.outputs[tile.rows] = &call_.output.at<float>(token, head);
      tile.first_keys[tile.rows] = call_.first_key(token);
      tile.end_keys[tile.rows] = call_.end_key(token);
      tile.sinks[tile.rows] = tile.has_sinks ? call_.sinks.at<const float>(head) : 0;
      ++tile.rows;
      const int64_t sequence = call_.sequence(token);
      if (query + 1 == end || call_.sequence((query + 1) / call_.group()) != sequence) {
        tile.pages = &call_.page_table.at<const int32_t>(sequence);
        action(tile, kv_head * queries_ + query + 1 - tile.rows);
        tile.rows = 0;
      }
    }
  }

 private:
  const AttentionCall& call_;
  int64_t queries_;
  int64_t runs_;
};

void attention_vector(const Routines& routines, const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  const QueryRuns runs(call);
  pool_of(kernel_call).for_each(runs.count(), [&](int64_t run, int /*worker*/) {
    runs.for_each_tile(run, [&](const AttentionTile& tile, int64_t /*before*/) {
      routines_for(routines, call).attend(tile);
    });
  });
}

/// Up to this many tokens make too few tiles for the threads, which then share each tile's keys.
constexpr int64_t kMostSplitTokens = 4;

int64_t split_scratch(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  return bytes_of(DType::kF32, call.tokens() * call.heads() * (call.max_keys() / kPageSize) *
                                   (call.value_dim() + AttentionTile::kExtraSums));
}

void attention_split(const Routines& routines, const KernelCall& kernel_call) {
  constexpr int64_t kFewestBlocks = 2;
  constexpr int64_t kTasksPerThread = 4;
  const AttentionCall call(kernel_call);
  const QueryRuns runs(call);
  ThreadPool& pool = pool_of(kernel_call);
  int64_t blocks = 0;
  for (int64_t token = 0; token < call.tokens(); ++token) {
    blocks = max64(blocks, ceil_div(call.end_key(token), kPageSize));
  }
  const int64_t span =
      max64(kFewestBlocks, blocks / ceil_div(kTasksPerThread * pool.threads(), runs.count()));
  const int64_t spans = ceil_div(blocks, span);
  if (spans <= 1) {
    attention_vector(routines, kernel_call);
    return;
  }
  const auto sums_after = [&](int64_t queries) {
    return reinterpret_cast<float*>(kernel_call.scratch) +
           queries * blocks * (call.value_dim() + AttentionTile::kExtraSums);
  };
  const AttentionRoutines& attention = routines_for(routines, call);
  pool.for_each(runs.count() * spans, [&](int64_t task, int /*worker*/) {
    const int64_t first = task % spans * span;
    runs.for_each_tile(task / spans, [&](const AttentionTile& tile, int64_t before) {
      attention.sum_blocks(tile, first, min64(blocks, first + span), sums_after(before));
    });
  });
  pool.for_each(runs.count(), [&](int64_t run, int /*worker*/) {
    runs.for_each_tile(run, [&](const AttentionTile& tile, int64_t before) {
      attention.fold_blocks(tile, sums_after(before));
    });
  });
}

bool suits_vectors(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  return call.head_dim() % kLanes == 0 && call.value_dim() % kLanes == 0 &&
         call.has_native_cache() && call.queries.has_dense_rows() && call.output.has_dense_rows() &&
         call.page_table.has_dense_rows();
}

}  // namespace

void add_attention_kernels(KernelTable& table) {
  table.add_vectors({.name = "attention_split",
                     .op = Attention::kName,
                     .accepts = suits_vectors,
                     .scratch = split_scratch,
                     .max_tokens = kMostSplitTokens},
                    attention_split);
  table.add_vectors(
      {.op = Attention::kName, .accepts = suits_vectors, .token_tiles = {AttentionTile::kMaxRows}},
      attention_vector);
  table.add_scalar({.op = Attention::kName, .run = attention_scalar});
}

}  // namespace lockstep::cpu
