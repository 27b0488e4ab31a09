#include "engine/backends/cpu/digests.h"

#include "engine/backends/cpu/isa.h"
#include "engine/base/error.h"
#include "engine/math/row_digest.h"
#include "engine/ops/orders.h"
#include "engine/tensor/half.h"

namespace lockstep::cpu {
namespace {

/// Adds `digest(token)` to `digests[token]`, in tasks large enough to be worth a thread.
template <typename Digest>
void for_each_token(int64_t tokens, int64_t width, uint64_t* digests, ThreadPool& pool,
                    const Digest& digest) {
  constexpr int64_t kValuesPerTask = 8192;
  const int64_t task_tokens = ceil_div(kValuesPerTask, width);
  pool.for_each(ceil_div(tokens, task_tokens), [&](int64_t task, int /*worker*/) {
    for (int64_t t = task * task_tokens; t < min64(tokens, (task + 1) * task_tokens); ++t) {
      digests[t] += digest(t);
    }
  });
}

template <typename Element>
uint64_t digest_cell(const TensorView& cache, int64_t cell) {
  const int64_t width = cache.shape.width();
  uint64_t sum = 0;
  for (int64_t head = 0; head < cache.shape[1]; ++head) {
    for (int64_t i = 0; i < width; ++i) {
      const Element stored = cache.at<const Element>(cell / kPageSize, head, cell % kPageSize, i);
      sum += math::digest_term(head * width + i, widen(stored));
    }
  }
  return sum;
}

}  // namespace

void digest_rows(const TensorView& values, uint64_t* digests, ThreadPool& pool) {
  LOCKSTEP_ASSERT(values.dtype == DType::kF32 && values.is_contiguous());
  static const std::vector<const Routines*> kSets = routines_up_to("");
  const int64_t width = values.shape.elements() / values.shape[0];
  for_each_token(values.shape[0], width, digests, pool, [&](int64_t token) {
    const float* row = &values.at<const float>(token);
    return kSets.empty() ? math::row_digest({row, row + width}) : kSets[0]->digest(row, width);
  });
}

void digest_cells(const TensorView& cache, const TensorView& cells, uint64_t* digests,
                  ThreadPool& pool) {
  const auto digest = cache.dtype == DType::kF16 ? digest_cell<Half> : digest_cell<float>;
  for_each_token(cells.shape[0], cache.shape[1] * cache.shape.width(), digests, pool,
                 [&](int64_t token) { return digest(cache, cells.at<const int32_t>(token)); });
}

}  // namespace lockstep::cpu
