// expert_matmul: gathers each expert's tokens, and gives them to the library as a matmul would.
#include <array>
#include <numeric>

#include "engine/backends/cublas/kernels.h"
#include "engine/backends/cuda/kernels/token_permutation.cuh"
#include "engine/backends/expert_dequantiser.h"

namespace lockstep::cublas {
namespace {

using cuda::ExpertSorter;

struct GatheredScratch {
  GatheredScratch(const KernelCall& kernel_call, const ExpertCall& call, const Kernel& matmul)
      : parts(kernel_call.scratch),
        inner(parts.take(matmul.scratch_bytes(
            call.matmul_call(kernel_call, 0, call.assignments(), nullptr, nullptr)))),
        sorter(call, parts),
        x(parts.take<float>(sorter.permutation().slots * call.width())),
        y(parts.take<float>(sorter.permutation().slots * call.rows())) {}

  ScratchParts parts;
  std::byte* inner;
  ExpertSorter sorter;
  float* x;
  float* y;
};

/// Copies the assignments' rows of `view` to their slots in `sorted`, or back.
void move_rows(const KernelCall& call, const cuda::TokenPermutation& permutation,
               const cuda::View& view, float* sorted, bool gather) {
  const int32_t* assignment_at = permutation.assignment_at;
  cuda::for_each_element(
      call, permutation.slots, view.width, [=] __device__(int64_t slot, cuda::Columns columns) {
        if (assignment_at[slot] >= 0) {
          const auto row = view.row<float>(assignment_at[slot]);
          float* line = sorted + slot * view.width;
          columns.map([&](int64_t i) { return gather ? row[i] : line[i]; },
                      [&](int64_t i, float value) { (gather ? line[i] : row[i]) = value; });
        }
      });
}

/// The library's arguments depend on the counts, so the host waits for them.
void multiply_gathered(const Kernel& matmul, const KernelCall& kernel_call) {
  constexpr int64_t kWindow = 256;
  const ExpertCall call(kernel_call, cuda::kPanelRows);
  const GatheredScratch scratch(kernel_call, call, matmul);
  const cuda::TokenPermutation& permutation = scratch.sorter.permutation();
  scratch.sorter.sort(kernel_call);
  move_rows(kernel_call, permutation, permutation.x, scratch.x, true);
  std::array<std::array<int32_t, ExpertSorter::kRanges>, kWindow> counts{};
  int64_t first = 0;
  for (int64_t expert = 0; expert < call.experts(); ++expert) {
    if (expert % kWindow == 0) {
      cudaStream_t stream = cuda::stream_of(kernel_call);
      cuda::check(
          cudaMemcpyAsync(counts.data(), scratch.sorter.counts() + expert * ExpertSorter::kRanges,
                          min64(kWindow, call.experts() - expert) * sizeof(counts[0]),
                          cudaMemcpyDeviceToHost, stream),
          "copying the experts' counts from the GPU");
      cuda::check(cudaStreamSynchronize(stream), "waiting for the GPU");
    }
    const auto& own = counts[expert % kWindow];
    KernelCall matmul_call =
        call.matmul_call(kernel_call, expert, std::reduce(own.begin(), own.end()),
                         reinterpret_cast<std::byte*>(scratch.x + first * call.width()),
                         reinterpret_cast<std::byte*>(scratch.y + first * call.rows()));
    matmul_call.scratch = scratch.inner;
    matmul_call.dequantised = dequantised_expert(matmul, kernel_call, call, expert);
    if (matmul_call.tokens > 0) {
      matmul.run(matmul_call);
    }
    first += round_up(matmul_call.tokens, cuda::kExpertTile);
  }
  move_rows(kernel_call, permutation, permutation.output, scratch.y, false);
}

}  // namespace

Kernel expert_matmul_kernel(Downcast precision) {
  const Kernel matmul = matmul_kernel(precision);
  const auto scratch = [matmul](const KernelCall& call) {
    return GatheredScratch(call, ExpertCall(call, cuda::kPanelRows), matmul).parts.bytes();
  };
  return {.name = "cublas.expert_matmul",
          .op = ExpertMatmul::kName,
          .run = [matmul](const KernelCall& call) { multiply_gathered(matmul, call); },
          .scratch = scratch,
          .guarantee = Guarantee::kBounded,
          .downcast = precision,
          .dequantiser = expert_dequantiser(matmul, cuda::kPanelRows)};
}

}  // namespace lockstep::cublas
