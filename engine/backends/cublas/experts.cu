// expert_matmul: gathers each expert's tokens, and gives them to the library as a matmul would.
#include <array>
#include <numeric>

#include "engine/backends/cublas/kernels.h"
#include "engine/backends/cuda/kernels/lineup.cuh"

namespace lockstep::cublas {
namespace {

using cuda::LineupSorter;

struct GatheredScratch {
  GatheredScratch(const KernelCall& kernel_call, const ExpertCall& call, const Kernel& matmul)
      : parts(kernel_call.scratch),
        inner(parts.take(matmul.scratch_bytes(
            call.product(kernel_call, 0, call.assignments(), nullptr, nullptr)))),
        sorter(call, parts),
        x(parts.take<float>(sorter.lineup().places * call.width())),
        y(parts.take<float>(sorter.lineup().places * call.rows())) {}

  ScratchParts parts;
  std::byte* inner;
  LineupSorter sorter;
  float* x;
  float* y;
};

/// Copies the members' rows of `view` to their places in `sorted`, or back.
void move_rows(const KernelCall& call, const cuda::Lineup& lineup, const cuda::View& view,
               float* sorted, bool gather) {
  const int32_t* members = lineup.members;
  cuda::for_each_element(
      call, lineup.places, view.width, [=] __device__(int64_t place, cuda::Columns columns) {
        if (members[place] >= 0) {
          const auto row = view.row<float>(members[place]);
          float* line = sorted + place * view.width;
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
  const cuda::Lineup& lineup = scratch.sorter.lineup();
  scratch.sorter.sort(kernel_call);
  move_rows(kernel_call, lineup, lineup.x, scratch.x, true);
  std::array<std::array<int32_t, LineupSorter::kStretches>, kWindow> counts{};
  int64_t first = 0;
  for (int64_t expert = 0; expert < call.experts(); ++expert) {
    if (expert % kWindow == 0) {
      cudaStream_t stream = cuda::stream_of(kernel_call);
      cuda::check(cudaMemcpyAsync(counts.data(),
                                  scratch.sorter.counts() + expert * LineupSorter::kStretches,
                                  min64(kWindow, call.experts() - expert) * sizeof(counts[0]),
                                  cudaMemcpyDeviceToHost, stream),
                  "copying the experts' counts from the GPU");
      cuda::check(cudaStreamSynchronize(stream), "waiting for the GPU");
    }
    const auto& own = counts[expert % kWindow];
    KernelCall product =
        call.product(kernel_call, expert, std::reduce(own.begin(), own.end()),
                     reinterpret_cast<std::byte*>(scratch.x + first * call.width()),
                     reinterpret_cast<std::byte*>(scratch.y + first * call.rows()));
    product.scratch = scratch.inner;
    if (product.tokens > 0) {
      matmul.run(product);
    }
    first += round_up(product.tokens, cuda::kLineupTile);
  }
  move_rows(kernel_call, lineup, lineup.output, scratch.y, false);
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
          .downcast = precision};
}

}  // namespace lockstep::cublas
