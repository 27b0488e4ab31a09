// Gathers a sequence's live keys and values, then runs three stages: scores through the library,
// our softmax, values through the library. One call covers one query head of each KV head.
#include "engine/backends/cublas/operands.cuh"
#include "engine/backends/cublas/runs.h"
#include "engine/backends/cuda/kernels/attention.cuh"

namespace lockstep::cublas {
namespace {

using Run = AttentionCall::Run;

/// Each holds a matrix for each KV head.
struct Stages {
  Stages(const AttentionCall& call, int64_t tokens, int64_t key_count, Downcast precision,
         OperandLayout& layout)
      : keys(layout.add(precision, call.kv_heads(), key_count, call.head_dim())),
        values(layout.add(precision, call.kv_heads(), key_count, call.value_dim())),
        queries(layout.add(precision, call.kv_heads(), tokens, call.head_dim())),
        scores(layout.add(Downcast::kNone, call.kv_heads(), tokens, key_count)),
        probabilities(layout.add(precision, call.kv_heads(), tokens, key_count)) {}

  Operand keys;
  Operand values;
  Operand queries;
  Operand scores;
  Operand probabilities;
};

/// Rows past the run's keys are zeros.
template <typename Element>
void gather_cache(const KernelCall& call, const cuda::AttentionViews& views,
                  const cuda::View& cache, const Run& run, const Operand& operand) {
  const int64_t count = operand.matrix.rows;
  cuda::for_each_element(
      call, cache.shape[1] * count, cache.width,
      [=] __device__(int64_t row, cuda::Columns columns) {
        const int64_t key = row % count;
        const bool live = key < run.keys;
        const int64_t page = live ? views.page(views.sequence(run.first), key / kPageSize) : 0;
        columns.map(
            [&](int64_t i) {
              return live ? widen(cache.at<const Element>(page, row / count, key % kPageSize, i))
                          : 0;
            },
            [&](int64_t i, float value) { operand.store(row, i, value); });
      });
}

void gather_queries(const KernelCall& call, const cuda::AttentionViews& views, const Run& run,
                    int64_t member, const Operand& operand) {
  cuda::for_each_element(call, views.keys.shape[1] * run.tokens, views.width,
                         [=] __device__(int64_t row, cuda::Columns columns) {
                           const int64_t head = row / run.tokens * views.group + member;
                           columns.map(
                               [&](int64_t i) {
                                 return views.queries.at<const float>(run.first + row % run.tokens,
                                                                      head, i);
                               },
                               [&](int64_t i, float value) { operand.store(row, i, value); });
                         });
}

/// With zeros for the keys that a token cannot see. A sink is one more column.
__global__ void softmax_kernel(int64_t rows, cuda::AttentionViews views, Run run, int64_t member,
                               Matrix scores, Operand probabilities) {
  cuda::for_each_task(rows, [&](int64_t row) {
    const float* line = static_cast<const float*>(scores.data) + row * scores.stride;
    const int first = views.first_key(run.first + row % run.tokens);
    const int end = views.end_key(run.first + row % run.tokens);
    const float sink = views.sums_before_keys(row / run.tokens * views.group + member).x;
    cuda::softmax_row(
        scores.columns + (views.has_sinks ? 1 : 0),
        [&](int64_t key) {
          const float hidden = key == scores.columns ? sink : -math::kInfinity;
          return key >= first && key < end ? line[key] * views.scale : hidden;
        },
        [&](int64_t key, float probability) {
          if (key < scores.columns) {
            probabilities.store(row, key, probability);
          }
        });
  });
}

void attend(const KernelCall& kernel_call, const AttentionCall& call, const Run& run,
            Downcast precision) {
  const cuda::AttentionViews views(call);
  // A run that sees nothing gets one key of zeros, with no weight.
  const int64_t keys = max64(run.keys, 1);
  OperandLayout layout(kernel_call.scratch);
  const Stages stages(call, run.tokens, keys, precision, layout);
  const auto gather = call.keys.dtype == DType::kF16 ? gather_cache<Half> : gather_cache<float>;
  gather(kernel_call, views, views.keys, run, stages.keys);
  gather(kernel_call, views, views.values, run, stages.values);

  for (int64_t member = 0; member < call.group(); ++member) {
    Matrix output = matrix_at(call.output.slice(1, member, 1), run.first, run.tokens);
    output.batch_stride = call.group() * call.output.strides[1] / int64_t{sizeof(float)};
    gather_queries(kernel_call, views, run, member, stages.queries);
    multiply(kernel_call, {kScoresStage, run.first, 0, member, call.group()},
             {stages.queries.matrix, stages.keys.matrix, true, stages.scores.matrix,
              call.kv_heads(), precision});
    cuda::launch(kernel_call, softmax_kernel,
                 {call.kv_heads() * run.tokens, cuda::row_threads(keys)}, views, run, member,
                 stages.scores.matrix, stages.probabilities);
    multiply(kernel_call, {kValuesStage, run.first, 0, member, call.group()},
             {stages.probabilities.matrix, stages.values.matrix, false, output, call.kv_heads(),
              precision});
  }
}

void attend_all(const KernelCall& kernel_call, Downcast precision) {
  const AttentionCall call(kernel_call);
  RunFinder finder(kernel_call);
  for (int64_t first = 0; first < call.tokens();) {
    const Run run = finder.run_from(first);
    attend(kernel_call, call, run, precision);
    first += run.tokens;
  }
}

int64_t scratch_bytes(const KernelCall& kernel_call, Downcast precision) {
  const AttentionCall call(kernel_call);
  OperandLayout layout(nullptr);
  const Stages largest(call, call.tokens(), call.max_keys(), precision, layout);
  return layout.bytes();
}

}  // namespace

Kernel attention_kernel(Downcast precision) {
  return {.name = "cublas.attention",
          .op = Attention::kName,
          .run = [precision](const KernelCall& call) { attend_all(call, precision); },
          .accepts = [](const KernelCall& call) { return is_library_matrix(call.output); },
          .scratch = [precision](const KernelCall& call) { return scratch_bytes(call, precision); },
          .guarantee = Guarantee::kBounded,
          .downcast = precision};
}

}  // namespace lockstep::cublas
