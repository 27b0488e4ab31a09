#include "engine/backends/cuda/kernels/activation_panels.cuh"
#include "engine/backends/cuda/kernels/integers.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int64_t kLargestTile = 128;

/// A task is a chunk of one slot for each warp.
template <int Offsets>
__global__ void quantise_kernel(int64_t tasks, const __grid_constant__ TokenPermutation permutation,
                                ActivationPanel<Offsets>* panels) {
  const View& x = permutation.x;
  const int64_t chunks = ceil_div(x.width, kChunk);
  const int lane = static_cast<int>(threadIdx.x);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t slot = task / chunks * kWarps + threadIdx.y;
    const int64_t assignment = permutation.assignment_of(slot);
    const int64_t first = task % chunks * kChunk + int64_t{lane} * kValuesPerLane;
    const QuantisedQuarter quarter = quantise_quarter<Offsets>(
        x.row<const float>(max64(assignment, 0)), first, assignment >= 0 && first < x.width);
    if (first < x.width) {
      auto& panel = panels[slot / kPanelRows * (x.width / kBlockSize) + first / kBlockSize];
      const auto token = static_cast<int>(slot % kPanelRows);
      reinterpret_cast<uint2*>(panel.quants[lane / 2 % 2][token])[lane % 2] = quarter.quants;
      for (int index = 0; index <= Offsets && lane % kLanesPerBlock == 0; ++index) {
        panel.factors[index][panel.slot(token)] = quarter.factors[index];
      }
    }
  });
}

}  // namespace

int64_t activation_panel_bytes(const TensorView& weight, int64_t slots) {
  int64_t bytes = round_up(slots, kLargestTile) / kPanelRows * (weight.shape.width() / kBlockSize);
  with_block_type(weight.dtype, [&](auto type) {
    bytes *= int64_t{sizeof(ActivationPanel<decltype(type)::Type::kOffsets>)};
  });
  return bytes;
}

void fill_activation_panels(const KernelCall& call, const TokenPermutation& permutation,
                            const Epilogue& epilogue, int64_t tile) {
  LOCKSTEP_ASSERT(tile % kWarps == 0 && kLargestTile % tile == 0);
  if (epilogue.gated) {
    return;  // The gate's matmul has already filled the panels.
  }
  const int64_t tasks =
      round_up(permutation.slots, tile) / kWarps * ceil_div(permutation.x.width, kChunk);
  with_block_type(call.inputs[0].dtype, [&](auto type) {
    constexpr int kOffsets = decltype(type)::Type::kOffsets;
    launch(call, quantise_kernel<kOffsets>, {tasks, dim3(kWarp, kWarps)}, permutation,
           reinterpret_cast<ActivationPanel<kOffsets>*>(call.scratch));
  });
}

}  // namespace lockstep::cuda
