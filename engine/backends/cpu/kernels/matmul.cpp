#include <algorithm>
#include <array>

#include "engine/backends/cpu/kernels/products.h"
#include "engine/math/quantise.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kChunkBlocks = kChunk / kBlockSize;

int64_t blocks_per_row(const KernelCall& call) {
  return call.inputs[1].shape.width() / kBlockSize;
}

/// A token's quantised activations, which are in the scratch.
ActivationBlock* activations_of(const KernelCall& call, int64_t token) {
  return reinterpret_cast<ActivationBlock*>(call.scratch) + token * blocks_per_row(call);
}

int64_t activation_bytes(const KernelCall& call) {
  return call.tokens * blocks_per_row(call) * int64_t{sizeof(ActivationBlock)};
}

void float_scalar(const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  const int64_t width = weight.shape.width();
  for_each_row(call, weight.shape, [&](int64_t row) {
    for (int64_t first = 0; first < width; first += kChunk) {
      const int64_t count = smaller(kChunk, width - first);
      std::array<float, kChunk> weights;
      decode_columns(weight, row, first, count, weights.data());
      for (int64_t token = 0; token < call.tokens; ++token) {
        const auto x = call.inputs[1].row<const float>(token);
        float chunk = 0;
        for (int64_t i = 0; i < count; ++i) {
          chunk = math::fused(x[first + i], weights[i], chunk);
        }
        auto& total = call.output.at<float>(token, row);
        total = (first == 0 ? 0 : total) + chunk;
      }
    }
  });
}

ActivationBlock quantise_block(Row<const float> x, int64_t first) {
  uint32_t largest = 0;
  for (int64_t i = 0; i < kBlockSize; ++i) {
    largest = std::max(largest, math::magnitude_bits(x[first + i]));
  }
  ActivationBlock block{.scale = math::activation_scale(largest)};
  for (int64_t i = 0; i < kBlockSize && block.scale > 0; ++i) {
    block.quants[i] = static_cast<int8_t>(math::activation_level(x[first + i], block.scale));
    block.sum += block.quants[i];
  }
  return block;
}

template <typename Block>
float quantised_dot(const TensorView& weight, int64_t row, const ActivationBlock* x) {
  const int64_t blocks = weight.shape.width() / kBlockSize;
  float total = 0;
  for (int64_t first = 0; first < blocks; first += kChunkBlocks) {
    float chunk = 0;
    for (int64_t b = first; b < smaller(blocks, first + kChunkBlocks); ++b) {
      const auto block = block_at<Block>(weight, row, b);
      int32_t dot = 0;
      for (int64_t i = 0; i < kBlockSize; ++i) {
        dot += block.integer(i) * x[b].quants[i];
      }
      chunk = math::fused(static_cast<float>(dot), widen(block.scale) * x[b].scale, chunk);
    }
    total += chunk;
  }
  return total;
}

void quantised_scalar(const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  for_each_row(call, call.inputs[1].shape, [&](int64_t token) {
    for (int64_t b = 0; b < blocks_per_row(call); ++b) {
      activations_of(call, token)[b] =
          quantise_block(call.inputs[1].row<const float>(token), b * kBlockSize);
    }
  });
  const auto dot = weight.dtype == DType::kQ8 ? quantised_dot<BlockQ8> : quantised_dot<BlockQ4>;
  for_each_row(call, weight.shape, [&](int64_t row) {
    for (int64_t token = 0; token < call.tokens; ++token) {
      call.output.at<float>(token, row) = dot(weight, row, activations_of(call, token));
    }
  });
}

void vector_product(const Routines& routines, const KernelCall& call) {
  for_each_tile(routines, call, [](const ProductTile& tile) { tile.multiply(tile.product); });
}

void add_vector_kernel(KernelTable& table, const Routines& routines, DType dtype) {
  Kernel kernel{.name = fmt::format("matmul_{}", name_of(dtype)), .op = Matmul::kName};
  kernel.accepts = [dtype](const KernelCall& call) {
    return call.inputs[0].dtype == dtype && accepts_vector_product(call);
  };
  const bool quantised = is_quantised(dtype);
  kernel.scratch = vector_product_scratch;
  kernel.narrowing = quantised ? Narrowing::kInt8Activations : Narrowing::kNone;
  kernel.token_tiles = {quantised ? routines.quantised_tile : routines.float_tile,
                        Product::kMaxTokens};
  table.add_vector(routines, std::move(kernel), vector_product);
}

}  // namespace

Product prepare_product(const Routines& routines, const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  const TensorView& x = call.inputs[1];
  Product product{.weights = weight.data,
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
    const int64_t blocks = blocks_per_row(call);
    for_each_row(call, x.shape, [&](int64_t token) {
      routines.quantise(dense_row(x, token), activations_of(call, token), blocks);
    });
    product.x = call.scratch;
    product.x_stride = blocks * int64_t{sizeof(ActivationBlock)};
  }
  return product;
}

bool accepts_vector_product(const KernelCall& call) {
  const TensorView& weight = call.inputs[0];
  return (weight.packed || weight.has_dense_rows()) && call.inputs[1].has_dense_rows() &&
         call.output.has_dense_rows();
}

int64_t vector_product_scratch(const KernelCall& call) {
  return is_quantised(call.inputs[0].dtype)
             ? activation_bytes(call)
             : call.stream->threads() * Product::kScratchFloats * int64_t{sizeof(float)};
}

void add_matmul_kernels(KernelTable& table) {
  for (const Routines* routines : table.vector_sets) {
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBf16, DType::kQ8, DType::kQ4}) {
      add_vector_kernel(table, *routines, dtype);
    }
  }
  table.add_scalar(
      {.name = "matmul_quantised",
       .op = Matmul::kName,
       .run = quantised_scalar,
       .accepts = [](const KernelCall& call) { return is_quantised(call.inputs[0].dtype); },
       .scratch = activation_bytes,
       .narrowing = Narrowing::kInt8Activations});
  table.add_scalar(
      {.name = "matmul_float",
       .op = Matmul::kName,
       .run = float_scalar,
       .accepts = [](const KernelCall& call) { return !is_quantised(call.inputs[0].dtype); }});
}

}  // namespace lockstep::cpu
