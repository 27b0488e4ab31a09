// The element types, in GGUF's layouts, and the one table that describes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace lockstep {

enum class DType : uint8_t {
  kF32,
  kF16,
  kBf16,
  kQ8_0,
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kIq4Nl,
  kIq4Xs,
  kMxfp4,
  kIq1S,
  kIq1M,
  kIq2Xxs,
  kIq2Xs,
  kIq2S,
  kIq3Xxs,
  kIq3S,
  kQ16,
  kI32,  ///< Last: the types before it are those of weights.
};

/// Values in a block of quantised activations, and in the group of weights that it meets.
inline constexpr int64_t kBlockSize = 32;

/// The id of a type that GGUF lacks.
inline constexpr uint32_t kNotInGguf = 0xFFFFFFFFU;

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  uint32_t gguf_id;
  int64_t block_size;   ///< Values in a block; 1 for a plain type.
  int64_t block_bytes;  ///< Bytes in a block.
  /// Convert `count` values, a whole number of blocks; for Q16, encode one row. Null for integers.
  void (*decode)(const std::byte* source, int64_t count, float* destination);
  void (*encode)(const float* source, int64_t count, std::byte* destination);
};

std::span<const DTypeInfo> all_dtypes();

const DTypeInfo& info(DType dtype);

inline std::string_view name_of(DType dtype) {
  return info(dtype).name;
}

inline bool is_quantised(DType dtype) {
  return info(dtype).block_size > 1;
}

/// Bytes of `count` consecutive values, a whole number of blocks.
inline int64_t bytes_of(DType dtype, int64_t count) {
  const DTypeInfo& type = info(dtype);
  return count / type.block_size * type.block_bytes;
}

/// A type that weights can have, by its name in either case.
DType parse_weight_type(std::string_view name);

/// A type that a KV cache can have, by its name in either case.
DType parse_cache_type(std::string_view name);

}  // namespace lockstep
