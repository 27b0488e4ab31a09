#include "engine/backends/cuda/kernels/activation_panels.cuh"
#include "engine/backends/cuda/kernels/integers.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int64_t kLargestTile = 128;

/// Calls `body(slot, row, first, inside)` for the eight values of this lane. A task is a chunk of
/// one slot for each warp.
template <typename Body>
__device__ __forceinline__ void for_each_run(int64_t tasks, const TokenPermutation& permutation,
                                             const Body& body) {
  const View& x = permutation.x;
  const int64_t chunks = ceil_div(x.width, kChunk);
  for_each_task(tasks, [&](int64_t task) {
    const int64_t slot = task / chunks * kWarps + threadIdx.y;
    const int64_t assignment = permutation.assignment_of(slot);
    const int64_t first = task % chunks * kChunk + int64_t{threadIdx.x} * kValuesPerLane;
    body(slot, x.row<const float>(max64(assignment, 0)), first, assignment >= 0 && first < x.width);
  });
}

template <int Offsets>
__global__ void quantise_kernel(int64_t tasks, const __grid_constant__ TokenPermutation permutation,
                                ActivationPanel<Offsets>* panels) {
  const int64_t width = permutation.x.width;
  const int lane = static_cast<int>(threadIdx.x);
  for_each_run(
      tasks, permutation, [&](int64_t slot, Line<const float> row, int64_t first, bool inside) {
        const QuantisedQuarter quarter = quantise_quarter<Offsets>(row, first, inside);
        if (first < width) {
          auto& panel = panels[slot / kPanelRows * (width / kBlockSize) + first / kBlockSize];
          const auto token = static_cast<int>(slot % kPanelRows);
          reinterpret_cast<uint2*>(panel.quants[lane / 2 % 2][token])[lane % 2] = quarter.quants;
          for (int index = 0; index <= Offsets && lane % kLanesPerBlock == 0; ++index) {
            panel.factors[index][panel.slot(token)] = quarter.factors[index];
          }
        }
      });
}

__global__ void slice_kernel(int64_t tasks, const __grid_constant__ TokenPermutation permutation,
                             SlicedActivations* blocks) {
  const int64_t width = permutation.x.width;
  const int run = static_cast<int>(threadIdx.x) % (BlockQ16::kValues / kValuesPerLane);
  for_each_run(
      tasks, permutation, [&](int64_t slot, Line<const float> row, int64_t first, bool inside) {
        const SlicedValues sliced = slice_values(row, first, inside);
        if (first < width) {
          SlicedActivations& block =
              blocks[(slot / SlicedActivations::kTokens * width + first) / BlockQ16::kValues];
          const auto token = static_cast<int>(slot % SlicedActivations::kTokens);
          for (int slice = 0; slice < 2; ++slice) {
            const int piece = slice * BlockQ16::kSlicePieces + run / 2;
            reinterpret_cast<uint2*>(block.quants[token / 8][piece][token % 8])[run % 2] =
                sliced.slices[slice];
          }
          if (run == 0) {
            block.scales[token] = sliced.scale;
          }
        }
      });
}

}  // namespace

int64_t activation_panel_bytes(const TensorView& weight, int64_t slots) {
  const int64_t groups = weight.shape.width() / kBlockSize;
  slots = round_up(slots, kLargestTile);
  int64_t bytes = slots / SlicedActivations::kTokens * groups / BlockQ16::kGroups *
                  int64_t{sizeof(SlicedActivations)};
  with_block_type(weight.dtype, [&](auto type) {
    bytes = slots / kPanelRows * groups *
            int64_t{sizeof(ActivationPanel<decltype(type)::Type::kOffsets>)};
  });
  return bytes;
}

void fill_activation_panels(const KernelCall& call, const TokenPermutation& permutation,
                            const Epilogue& epilogue, int64_t tile) {
  LOCKSTEP_ASSERT(tile % kWarps == 0 && kLargestTile % tile == 0);
  if (epilogue.gated) {
    return;  // The gate's matmul has already filled the panels.
  }
  const Launch shape{
      round_up(permutation.slots, tile) / kWarps * ceil_div(permutation.x.width, kChunk),
      dim3(kWarp, kWarps)};
  if (call.inputs[0].dtype == DType::kQ16) {
    launch(call, slice_kernel, shape, permutation,
           reinterpret_cast<SlicedActivations*>(call.scratch));
  }
  with_block_type(call.inputs[0].dtype, [&](auto type) {
    constexpr int kOffsets = decltype(type)::Type::kOffsets;
    launch(call, quantise_kernel<kOffsets>, shape, permutation,
           reinterpret_cast<ActivationPanel<kOffsets>*>(call.scratch));
  });
}

}  // namespace lockstep::cuda
