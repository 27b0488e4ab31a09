#include "engine/backends/cpu/kernels/matmul.h"

#include <algorithm>
#include <array>

#include "engine/backends/group_step.h"
#include "engine/math/quantise.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kChunkBlocks = kChunk / kBlockSize;

int64_t blocks_per_row(const KernelCall& call) {
  return call.inputs[1].shape.width() / kBlockSize;
}

/// 32 activations, as the scalar kernel keeps them in its scratch.
struct PlainBlock {
  int8_t quants[kBlockSize];
  float scale;
};

int64_t scalar_scratch(const KernelCall& call) {
  return call.tokens * blocks_per_row(call) * int64_t{sizeof(PlainBlock)};
}

void float_scalar(const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  const int64_t width = weight.shape.width();
  for_each_row(call, weight.shape, [&](int64_t row) {
    for (int64_t first = 0; first < width; first += kChunk) {
      const int64_t count = min64(kChunk, width - first);
      std::array<float, kChunk> weights;
      decode_columns(weight, row, first, count, weights.data());
      for (int64_t token = 0; token < call.tokens; ++token) {
        const auto x = call.inputs[1].row<const float>(token);
        float chunk = 0;
        for (int64_t i = 0; i < count; ++i) {
          chunk = math::fma(x[first + i], weights[i], chunk);
        }
        auto& total = call.output.at<float>(token, row);
        total = (first == 0 ? 0 : total) + chunk;
      }
    }
  });
}

PlainBlock quantise_block(Row<const float> x, int64_t first) {
  uint32_t largest = 0;
  for (int64_t i = 0; i < kBlockSize; ++i) {
    largest = std::max(largest, math::magnitude_bits(x[first + i]));
  }
  PlainBlock block{.scale = math::activation_scale(largest)};
  for (int64_t i = 0; i < kBlockSize && block.scale > 0; ++i) {
    block.quants[i] = static_cast<int8_t>(math::activation_level(x[first + i], block.scale));
  }
  return block;
}

template <typename Block>
float add_block(float sum, const PanelRow<Block, PanelLayout>& weights, const PlainBlock& x) {
  std::array<int32_t, 2> dots{};
  std::array<int32_t, 2> sums{};
  for (int quad = 0; quad < kBlockSize / kQuad; ++quad) {
    const uint32_t levels = group_levels<Block>(weights, weights.group, quad / 4, quad % 4);
    const int part = quad / 4 % kGroupParts<Block>;
    for (int i = 0; i < kQuad; ++i) {
      const int32_t integer = static_cast<int32_t>(bit_field(levels, 8 * i, 8)) - kZeroLevel<Block>;
      dots[part] += integer * x.quants[quad * kQuad + i];
      sums[part] += x.quants[quad * kQuad + i];
    }
  }
  return add_group<Block, float>(
      sum, Block::factors(weights, weights.group),
      {{static_cast<float>(dots[0]), static_cast<float>(dots[1])},
       x.scale,
       {x.scale * static_cast<float>(sums[0]), x.scale * static_cast<float>(sums[1])}});
}

template <typename Block>
float quantised_dot(const TensorView& weight, int64_t row, const PlainBlock* x) {
  const int64_t blocks = weight.shape.width() / kBlockSize;
  float total = 0;
  for (int64_t first = 0; first < blocks; first += kChunkBlocks) {
    float chunk = 0;
    for (int64_t b = first; b < min64(blocks, first + kChunkBlocks); ++b) {
      chunk = add_block(chunk, block_at<Block>(weight, row, b * kBlockSize), x[b]);
    }
    total += chunk;
  }
  return total;
}

void quantised_scalar(const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  const int64_t blocks = blocks_per_row(call);
  auto* x = reinterpret_cast<PlainBlock*>(call.scratch);
  for_each_row(call, call.inputs[1].shape, [&](int64_t token) {
    for (int64_t b = 0; b < blocks; ++b) {
      x[token * blocks + b] =
          quantise_block(call.inputs[1].row<const float>(token), b * kBlockSize);
    }
  });
  with_block_type(weight.dtype, [&]<typename Block>(Tag<Block>) {
    for_each_row(call, weight.shape, [&](int64_t row) {
      for (int64_t token = 0; token < call.tokens; ++token) {
        call.output.at<float>(token, row) = quantised_dot<Block>(weight, row, x + token * blocks);
      }
    });
  });
}

/// Of some levels and the weights from column `first` on.
int32_t sliced_dot(const TensorView& weight, int64_t row, int64_t first,
                   std::span<const int32_t> levels) {
  int32_t sum = 0;
  for (int i = 0; i < std::ssize(levels); i += kQuad) {
    const auto block = block_at<BlockQ16>(weight, row, first + i);
    const int piece = i % BlockQ16::kValues / kPieceBytes;
    const uint32_t highs = block.quants(piece, i / 4 % 4);
    const uint32_t lows = block.quants(BlockQ16::kSlicePieces + piece, i / 4 % 4);
    for (int j = 0; j < kQuad; ++j) {
      sum += static_cast<int8_t>(highs >> (8 * j)) * levels[i + j] +
             static_cast<int8_t>(lows >> (8 * j)) * math::high_slice(levels[i + j]);
    }
  }
  return sum;
}

void sliced_scalar(const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  const int64_t width = weight.shape.width();
  for_each_row(call, call.inputs[1].shape, [&](int64_t token) {
    const auto x = call.inputs[1].row<const float>(token);
    for (int64_t first = 0; first < width; first += kChunk) {
      const int64_t count = min64(kChunk, width - first);
      uint32_t largest = 0;
      for (int64_t i = 0; i < count; ++i) {
        largest = std::max(largest, math::magnitude_bits(x[first + i]));
      }
      const float scale = math::activation_scale<math::kLargestInt16>(largest);
      std::array<int32_t, kChunk> levels{};
      for (int64_t i = 0; i < count && scale > 0; ++i) {
        levels[i] =
            static_cast<int32_t>(math::activation_level<math::kLargestInt16>(x[first + i], scale));
      }
      for (int64_t row = 0; row < weight.shape[0]; ++row) {
        const auto integer =
            static_cast<float>(sliced_dot(weight, row, first, std::span(levels).first(count)));
        const uint32_t bits = block_at<BlockQ16>(weight, row, first).scale_bits(0);
        auto& total = call.output.at<float>(token, row);
        total = (first == 0 ? 0 : total) +
                sliced_sum(integer, BlockQ16::widen_scale<float>(bits), scale);
      }
    }
  });
}

void vector_matmul(const Routines& routines, const KernelCall& call) {
  for_each_tile(routines, call, [](const MatmulTile& tile) { tile.multiply(tile.args); });
}

void add_vector_kernel(KernelTable& table, const Routines& routines, DType dtype) {
  Kernel kernel{.name = fmt::format("matmul_{}", name_of(dtype)), .op = Matmul::kName};
  kernel.accepts = [dtype](const KernelCall& call) {
    return call.inputs[0].dtype == dtype && accepts_vector_matmul(call);
  };
  const bool quantised = is_quantised(dtype);
  kernel.scratch = vector_matmul_scratch(routines);
  kernel.downcast = downcast_for(dtype);
  kernel.token_tiles = {quantised ? routines.quantised_tile : routines.float_tile,
                        MatmulArgs::kMaxTokens};
  if (const int64_t tile = weight_routines(routines, dtype).tile; tile > 0) {
    kernel.token_tiles.front() = tile;
  } else if (quantised) {
    kernel.token_tiles.push_back(2 * routines.quantised_tile);  // Past it, all types are staged.
  }
  table.add_vector(routines, std::move(kernel), vector_matmul);
}

}  // namespace

MatmulArgs prepare_matmul(const Routines& routines, const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  const TensorView& x = call.inputs[1];
  MatmulArgs args{.weights = weight.data,
                  .weight_stride = weight.packed ? panel_bytes(weight) : weight.strides[0],
                  .rows = weight.shape[0],
                  .width = weight.shape.width(),
                  .x = x.data,
                  .x_stride = x.strides[0],
                  .tokens = call.tokens,
                  .y = dense_row(call.output, 0),
                  .y_stride = call.output.strides[0] / int64_t{sizeof(float)},
                  .scratch = reinterpret_cast<float*>(call.scratch)};
  if (is_quantised(weight.dtype)) {
    const WeightRoutines& format = weight_routines(routines, weight.dtype);
    args.x = call.scratch;
    args.x_stride = format.activation_bytes(args.width);
    for_each_row(call, x.shape, [&](int64_t token) {
      format.quantise(dense_row(x, token), call.scratch + token * args.x_stride, args.width);
    });
  }
  return args;
}

bool accepts_vector_matmul(const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  return (weight.packed || weight.has_dense_rows()) && call.inputs[1].has_dense_rows() &&
         call.output.has_dense_rows();
}

std::function<int64_t(const KernelCall&)> vector_matmul_scratch(const Routines& routines) {
  return [&routines](const KernelCall& call) {
    const DType dtype = call.inputs[0].dtype;
    return is_quantised(dtype)
               ? call.tokens *
                     weight_routines(routines, dtype).activation_bytes(call.inputs[0].shape.width())
               : call.stream->threads() * MatmulArgs::kScratchFloats * int64_t{sizeof(float)};
  };
}

std::vector<Kernel> scalar_matmul_kernels() {
  std::vector<Kernel> kernels = {
      {.name = "matmul_quantised",
       .run = quantised_scalar,
       .scratch = scalar_scratch,
       .downcast = Downcast::kInt8Activations},
      {.name = "matmul_float", .run = float_scalar},
      {.name = "matmul_sliced", .run = sliced_scalar, .downcast = Downcast::kInt16Activations}};
  for (Kernel& kernel : kernels) {
    kernel.op = Matmul::kName;
    kernel.accepts = [downcast = kernel.downcast](const KernelCall& call) {
      return downcast_for(call.inputs[0].dtype) == downcast;
    };
  }
  return kernels;
}

void add_matmul_kernels(KernelTable& table) {
  for (const Routines* routines : table.vector_sets) {
    for (const DTypeInfo& type : all_dtypes()) {
      if (type.decode != nullptr && multiplies(*routines, type.dtype)) {
        add_vector_kernel(table, *routines, type.dtype);
      }
    }
  }
  for (Kernel& kernel : scalar_matmul_kernels()) {
    table.add_scalar(std::move(kernel));
  }
}

}  // namespace lockstep::cpu
