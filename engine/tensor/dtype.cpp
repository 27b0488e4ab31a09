#include "engine/tensor/dtype.h"

#include <array>

#include "engine/base/strings.h"
#include "engine/tensor/codes.h"
#include "engine/tensor/groups.h"
#include "engine/tensor/q16.h"
#include "engine/tensor/quantiser.h"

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
  for (int64_t index = 0; index < count / kBlockValues<Block>; ++index) {
    const Block& block = stored_block<Block>(source, index);
    for (int group = 0; group < Block::kGroups; ++group) {
      decode_group<Block>(FileReader(block), group, destination);
      destination += kBlockSize;
    }
  }
}

template <typename Block>
void encode_blocks(const float* source, int64_t count, std::byte* destination) {
  quantise_blocks(Block::kType, source, count, destination);
}

template <typename Block>
constexpr DTypeInfo quantised(std::string_view name, uint32_t gguf_id) noexcept {
  return {Block::kType,        name,          gguf_id,
          kBlockValues<Block>, sizeof(Block), decode_blocks<Block>,
          encode_blocks<Block>};
}

// In the order of the enumeration.
constexpr std::array<DTypeInfo, 25> kDTypes = {{
    {DType::kF32, "f32", 0, 1, 4, decode_plain<float>, encode_plain<float>},
    {DType::kF16, "f16", 1, 1, 2, decode_plain<Half>, encode_plain<Half>},
    {DType::kBf16, "bf16", 30, 1, 2, decode_plain<BFloat>, encode_plain<BFloat>},
    quantised<BlockQ8_0>("q8_0", 8),
    quantised<BlockQ4_0>("q4_0", 2),
    quantised<BlockQ4_1>("q4_1", 3),
    quantised<BlockQ5_0>("q5_0", 6),
    quantised<BlockQ5_1>("q5_1", 7),
    quantised<BlockQ2K>("q2_k", 10),
    quantised<BlockQ3K>("q3_k", 11),
    quantised<BlockQ4K>("q4_k", 12),
    quantised<BlockQ5K>("q5_k", 13),
    quantised<BlockQ6K>("q6_k", 14),
    quantised<BlockIq4Nl>("iq4_nl", 20),
    quantised<BlockIq4Xs>("iq4_xs", 23),
    quantised<BlockMxfp4>("mxfp4", 39),
    quantised<BlockIq1S>("iq1_s", 19),
    quantised<BlockIq1M>("iq1_m", 29),
    quantised<BlockIq2Xxs>("iq2_xxs", 16),
    quantised<BlockIq2Xs>("iq2_xs", 17),
    quantised<BlockIq2S>("iq2_s", 22),
    quantised<BlockIq3Xxs>("iq3_xxs", 18),
    quantised<BlockIq3S>("iq3_s", 21),
    {DType::kQ16, "q16", kNotInGguf, BlockQ16::kValues, sizeof(BlockQ16), decode_q16, encode_q16},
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
