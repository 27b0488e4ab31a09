#include "harness/ops/inputs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "engine/base/error.h"
#include "engine/base/machine.h"
#include "engine/base/portable.h"
#include "engine/math/exp.h"
#include "engine/tensor/codes.h"
#include "engine/tensor/q16.h"

namespace lockstep {
namespace {

void scale(std::span<float> values, float factor) {
  for (float& value : values) {
    value *= factor;
  }
}

/// Sets the slices of each row to the lowest, to the highest, or to a mixture.
void saturate_slices(Tensor& matrix, math::Random& random) {
  const int64_t blocks = matrix.shape().width() / BlockQ16::kValues;
  int64_t index = 0;
  for (BlockQ16& block : matrix.values<BlockQ16>()) {
    const int64_t kind = index++ / blocks % 3;
    for (uint8_t& slice : block.quants) {
      slice = (kind < 2 ? kind : random.below(2)) == 0 ? 0x80 : 0x7F;
    }
  }
}

/// Sets the quants of each row to the lowest, to the highest, or to a mixture. Packed multiples
/// take any bits, and beside the lowest quants the lowest that Q6_K has.
template <typename Block>
void saturate(Tensor& matrix, math::Random& random) {
  using Ends = std::array<uint8_t, 2>;
  const Ends ends = Block::kLowBits == 8 ? Ends{0x80, 0x7F} : Ends{0x00, 0xFF};
  const int64_t blocks = matrix.shape().width() / kBlockValues<Block>;
  int64_t index = 0;
  for (Block& block : matrix.values<Block>()) {
    const int64_t kind = index++ / blocks % 3;
    for (uint8_t& quant : block.quants) {
      quant = ends[kind < 2 ? kind : random.below(2)];
    }
    if constexpr (kAuxBytes<Block> != 0) {
      for (uint8_t& detail : block.aux) {
        const uint8_t end = Block::kType == DType::kQ6K && kind == 0 ? 0x80 : ends[kind % 2];
        detail = kind < 2 ? end : static_cast<uint8_t>(random.below(256));
      }
    }
  }
}

/// With a codebook, every field but the scale is all zeros, all ones, or random.
template <typename Block>
requires(kHasCodebook<Block>) void saturate(Tensor& matrix, math::Random& random) {
  const int64_t blocks = matrix.shape().width() / kBlockValues<Block>;
  for (int64_t index = 0; index < matrix.shape().rows() * blocks; ++index) {
    const int64_t kind = index / blocks % 3;
    const auto draw = [&] { return kind < 2 ? kind * 0xFFFF : random.below(0x10000); };
    std::byte* stored = matrix.data() + index * sizeof(Block);
    BlockCodes codes{read_scale(Block::kType, stored)};
    std::ranges::generate(codes.indices, draw);
    std::ranges::generate(codes.signs, draw);
    std::ranges::generate(codes.multiples, draw);
    write_codes(Block::kType, codes, stored);
  }
}

}  // namespace

std::vector<std::string> pattern_names() {
  return {"normal", "ill_conditioned", "outliers", "same_sign", "small",
          "zeros",  "subnormals",      "extremes", "non_finite"};
}

float Inputs::power_of_two(int lowest, int highest) {
  return math::power_of_two(static_cast<float>(lowest + random_.below(highest - lowest + 1)));
}

void Inputs::shape_row(std::span<float> row, int64_t index) {
  const int64_t width = std::ssize(row);
  switch (pattern_) {
    case Pattern::kNormal:
      break;
    case Pattern::kIllConditioned:
      for (int64_t i = 0; i + 1 < width; i += 2) {
        row[i] *= power_of_two(-6, 6);
        row[i + 1] = -row[i] * (1 + 0x1p-12F * row[i + 1]);
      }
      break;
    case Pattern::kOutliers:
      for (float& value : row) {
        value *= random_.below(100) == 0 ? 1e5F : 1;
      }
      break;
    case Pattern::kSameSign:
      std::ranges::transform(row, row.begin(), [](float value) { return 300 + value; });
      break;
    case Pattern::kSmall:
      scale(row, power_of_two(-12, -5));
      break;
    case Pattern::kZeros:
      for (int64_t first = 0; first < width; first += kBlockSize) {
        constexpr std::array kFactors = {0.0F, 1e-8F, 1.0F};
        scale(row.subspan(first, min64(kBlockSize, width - first)),
              kFactors[index % 5 == 0 ? 0 : random_.below(3)]);
      }
      break;
    case Pattern::kSubnormals:
      scale(row, 0x1p-30F * power_of_two(-119, -90));
      break;
    case Pattern::kExtremes:
      for (float& value : row) {
        value = std::copysign(1.0F, index % 3 == 2 ? value : static_cast<float>(index % 3) - 0.5F);
      }
      break;
    case Pattern::kNonFinite:
      if (index % 3 == 1) {
        constexpr std::array kSpecials = {HUGE_VALF, -HUGE_VALF, NAN};
        row[random_.below(width)] = kSpecials[index / 3 % 3];
      }
      break;
  }
}

Tensor Inputs::activations(const Shape& shape) {
  Tensor tensor = normal(shape);
  for (int64_t row = 0; row < shape.rows(); ++row) {
    shape_row(tensor.values<float>().subspan(row * shape.width(), shape.width()), row);
  }
  return tensor;
}

Tensor Inputs::normal(const Shape& shape) {
  // Operands that are shared have no results or bounds of their own.
  check_size(shape, shape[0] == tokens_ ? kBytesPerResult : kBytesPerResult / 3);
  Tensor tensor(TensorType{DType::kF32, shape});
  for (float& value : tensor.values<float>()) {
    value = random_.normal();
  }
  return tensor;
}

Tensor Inputs::weights(DType dtype, const Shape& shape) {
  const int64_t width = shape.width();
  if (width % info(dtype).block_size != 0) {
    refuse("a width of {} is not whole blocks of {}", width, name_of(dtype));
  }
  Tensor floats = pattern_ == Pattern::kZeros ? activations(shape) : normal(shape);
  const std::span<float> values = floats.values<float>();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (pattern_ == Pattern::kIllConditioned && i % width % 2 == 1) {
      values[i] = values[i - 1];
    } else if (pattern_ == Pattern::kSameSign) {
      values[i] = 30 + values[i];
    }
  }
  scale(values, 1 / std::sqrt(static_cast<float>(width)));
  Tensor matrix = Tensor::from_floats({dtype, shape}, values);
  if (pattern_ == Pattern::kExtremes) {
    with_block_type(dtype, [&]<typename Block>(Tag<Block>) { saturate<Block>(matrix, random_); });
    if (dtype == DType::kQ16) {
      saturate_slices(matrix, random_);
    }
  }
  return matrix;
}

std::vector<int32_t> Inputs::permutation(int64_t count) {
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t left = count; left > 1; --left) {
    std::swap(order[left - 1], order[random_.below(left)]);
  }
  return order;
}

Tensor indices(const std::vector<int32_t>& values, const Shape& shape) {
  Tensor tensor(TensorType{DType::kI32, shape.rank() == 0 ? Shape{std::ssize(values)} : shape});
  std::ranges::copy(values, tensor.values<int32_t>().begin());
  return tensor;
}

void check_size(const Shape& shape, double bytes_per_value) {
  constexpr double kSurelyFits = 1 << 28;
  double bytes = bytes_per_value;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    bytes *= static_cast<double>(shape[axis]);
  }
  if (bytes > kSurelyFits && bytes > static_cast<double>(available_memory())) {
    throw Unavailable(fmt::format("checking a tensor of {} needs about {:.3g} GiB of memory",
                                  shape.to_string(), bytes / 0x1p30));
  }
}

}  // namespace lockstep
