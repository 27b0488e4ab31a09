// Gathers a sequence's live keys and values, then for each head runs three stages: scores through
// the library, our softmax, values through the library.
#include <algorithm>

#include "engine/backends/attention_call.h"
#include "engine/backends/blas/kernels.h"
#include "engine/backends/cpu/device.h"
#include "engine/backends/cpu/kernels/softmax.h"

namespace lockstep::blas {
namespace {

using Run = AttentionCall::Run;

void widen_line(const Context& context, DType dtype, const std::byte* line, int64_t count,
                float* values) {
  if (dtype == DType::kF16 && context.routines != nullptr) {
    context.routines->from_halves(reinterpret_cast<const Half*>(line), values, count);
  } else {
    info(dtype).decode(line, count, values);
  }
}

/// `keys` is [head_dim, keys] and `values` is [keys, value_dim], as in the cache's pages.
void gather(const Context& context, const AttentionCall& call, const Run& run, int64_t kv_head,
            const Matrix& keys, const Matrix& values) {
  for (int64_t first = 0; first < run.keys; first += kPageSize) {
    const int64_t page = call.page(run.first, first / kPageSize);
    const int64_t count = min64(kPageSize, run.keys - first);
    for (int64_t i = 0; i < call.head_dim(); ++i) {
      widen_line(context, call.keys.dtype, &call.keys.at<std::byte>(page, kv_head, 0, i), count,
                 keys.data + i * keys.stride + first);
    }
    for (int64_t key = 0; key < count; ++key) {
      widen_line(context, call.values.dtype, &call.values.at<std::byte>(page, kv_head, key),
                 call.value_dim(), values.data + (first + key) * values.stride);
    }
  }
}

/// Turns each token's scores into probabilities, with zeros for the keys that it cannot see. A
/// sink stands after the last visible key, where the row has room for it.
void softmax_stage(const Context& context, const AttentionCall& call, const Run& run, int64_t head,
                   const Matrix& scores, ThreadPool& pool) {
  constexpr int64_t kTaskTokens = 16;
  pool.for_each(ceil_div(run.tokens, kTaskTokens), [&](int64_t task, int /*worker*/) {
    for (int64_t t = task * kTaskTokens; t < min64(run.tokens, (task + 1) * kTaskTokens); ++t) {
      float* line = scores.data + t * scores.stride;
      float* row = line + call.first_key(run.first + t);
      const int64_t visible = call.end_key(run.first + t) - call.first_key(run.first + t);
      int64_t count = visible;
      float scale = call.scale;
      if (call.has_sinks()) {
        std::transform(row, row + visible, row, [&](float dot) { return dot * call.scale; });
        row[count++] = call.sinks.at<const float>(head);
        scale = 1;
      }
      if (context.routines != nullptr) {
        context.routines->softmax(row, nullptr, row, count, scale, 1);
      } else {
        auto* bytes = reinterpret_cast<std::byte*>(row);
        cpu::softmax_row({bytes, sizeof(float), count}, nullptr, {bytes, sizeof(float), count},
                         scale);
      }
      std::fill(line, row, 0.0F);
      std::fill(row + visible, line + run.keys, 0.0F);
    }
  });
}

void attend(const Context& context, const KernelCall& kernel_call, const AttentionCall& call,
            const Run& run) {
  const int64_t width = call.value_dim();
  const Matrix keys{reinterpret_cast<float*>(kernel_call.scratch), call.head_dim(), run.keys,
                    run.keys};
  const Matrix values{keys.data + call.head_dim() * call.max_keys(), run.keys, width, width};
  const Matrix scores{values.data + width * call.max_keys(), run.tokens, run.keys,
                      run.keys + (call.has_sinks() ? 1 : 0)};
  for (int64_t head = 0; head < call.heads(); ++head) {
    const Matrix output = rows_of(call.output, run.first, run.tokens, head);
    if (run.keys == 0) {
      for (int64_t t = 0; t < run.tokens; ++t) {
        std::fill_n(output.data + t * output.stride, width, 0.0F);
      }
      continue;
    }
    if (head % call.group() == 0) {
      gather(context, call, run, head / call.group(), keys, values);
    }
    multiply(context, kernel_call, {kScoresStage, run.first, 0, head},
             rows_of(call.queries, run.first, run.tokens, head), keys, false, scores);
    softmax_stage(context, call, run, head, scores, cpu::pool_of(kernel_call));
    multiply(context, kernel_call, {kValuesStage, run.first, 0, head}, scores, values, false,
             output);
  }
}

void attend_all(const Context& context, const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  context.library->use_threads(context.threads);
  for (int64_t first = 0; first < call.tokens();) {
    const Run run = call.run_from(first);
    attend(context, kernel_call, call, run);
    first += run.tokens;
  }
}

bool accepts(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  return call.has_native_cache() && is_library_matrix(call.queries) &&
         is_library_matrix(call.output);
}

int64_t scratch(const KernelCall& kernel_call) {
  const AttentionCall call(kernel_call);
  return bytes_of(DType::kF32, (call.head_dim() + call.value_dim()) * call.max_keys() +
                                   call.tokens() * (call.max_keys() + 1));
}

}  // namespace

Kernel attention_kernel(const Context& context) {
  return {.name = "blas.attention",
          .op = Attention::kName,
          .run = [context](const KernelCall& call) { attend_all(context, call); },
          .accepts = accepts,
          .scratch = scratch,
          .guarantee = Guarantee::kBounded};
}

}  // namespace lockstep::blas
