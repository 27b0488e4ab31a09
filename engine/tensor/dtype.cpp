#include "engine/tensor/dtype.h"

#include <array>

#include "engine/base/strings.h"
#include "engine/tensor/blocks.h"

namespace lockstep {
namespace {

template <typename Element>
void decode_plain(const std::byte* source, int64_t count, float* destination) {
  const auto* elements = reinterpret_cast<const Element*>(source);
  for (int64_t i = 0; i < count; ++i) {
    destination[i] = widen(elements[i]);
  }
}

template <typename Element>
void encode_plain(const float* source, int64_t count, std::byte* destination) {
  auto* elements = reinterpret_cast<Element*>(destination);
  for (int64_t i = 0; i < count; ++i) {
    elements[i] = narrow<Element>(source[i]);
  }
}

template <typename Block>
void decode_blocks(const std::byte* source, int64_t count, float* destination) {
  const auto* blocks = reinterpret_cast<const Block*>(source);
  for (int64_t b = 0; b < count / kBlockSize; ++b) {
    const Block block = blocks[b];
    const float scale = widen(block.scale);
    for (int64_t i = 0; i < kBlockSize; ++i) {
      destination[b * kBlockSize + i] = scale * static_cast<float>(block.integer(i));
    }
  }
}

template <typename Block>
void encode_blocks(const float* source, int64_t count, std::byte* destination) {
  auto* blocks = reinterpret_cast<Block*>(destination);
  for (int64_t b = 0; b < count / kBlockSize; ++b) {
    quantise(source + b * kBlockSize, blocks[b]);
  }
}

// In the order of the enumeration.
constexpr std::array<DTypeInfo, 6> kDTypes = {{
    {DType::kF32, "f32", 0, 1, 4, decode_plain<float>, encode_plain<float>},
    {DType::kF16, "f16", 1, 1, 2, decode_plain<Half>, encode_plain<Half>},
    {DType::kBf16, "bf16", 30, 1, 2, decode_plain<BFloat>, encode_plain<BFloat>},
    {DType::kQ8, "q8_0", 8, kBlockSize, sizeof(BlockQ8), decode_blocks<BlockQ8>,
     encode_blocks<BlockQ8>},
    {DType::kQ4, "q4_0", 2, kBlockSize, sizeof(BlockQ4), decode_blocks<BlockQ4>,
     encode_blocks<BlockQ4>},
    {DType::kI32, "i32", 26, 1, 4, nullptr, nullptr},
}};

DType parse_among(std::string_view name, std::string_view what, bool (*allowed)(const DTypeInfo&)) {
  std::vector<std::string> known;
  for (const DTypeInfo& type : kDTypes) {
    if (!allowed(type)) {
      continue;
    }
    if (type.name == lowercase(name)) {
      return type.dtype;
    }
    known.emplace_back(type.name);
  }
  refuse_unknown(what, name, known);
}

}  // namespace

std::span<const DTypeInfo> all_dtypes() {
  return kDTypes;
}

const DTypeInfo& info(DType dtype) {
  return kDTypes[static_cast<size_t>(dtype)];
}

DType parse_weight_type(std::string_view name) {
  return parse_among(name, "weight type",
                     [](const DTypeInfo& type) { return type.encode != nullptr; });
}

DType parse_cache_type(std::string_view name) {
  return parse_among(name, "cache type", [](const DTypeInfo& type) {
    return type.dtype == DType::kF16 || type.dtype == DType::kF32;
  });
}

}  // namespace lockstep
