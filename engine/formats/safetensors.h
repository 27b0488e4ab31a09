// Safetensors files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/formats/model_source.h"

namespace lockstep {

/// A tensor's bytes, of any type and rank, read on demand.
struct RawSource {
  std::string dtype;  ///< As the format spells it: "U8", "F8_E4M3".
  std::vector<int64_t> shape;
  /// Gives bytes [first, first + count) of the tensor. Safe from several threads at once.
  std::function<std::vector<std::byte>(int64_t first, int64_t count)> read;

  /// "U8[3, 2]".
  std::string type_name() const;
};

using RawSources = std::map<std::string, RawSource, std::less<>>;

struct SafetensorsTensors {
  /// The tensors of F32, F16 and BF16. Scalars are left out, like integers: checkpoints hold such
  /// buffers beside their weights.
  TensorSources weights;
  /// Every tensor that is not empty, for quantised weights that are made of several.
  RawSources raw;
};

/// Reads and checks the header. Tensors are read from the file on demand, and keep it open.
/// A float type other than F32, F16, BF16 and those of one byte is refused by name.
SafetensorsTensors read_safetensors(const std::filesystem::path& path);

/// Nothing for a name other than "F32", "F16" and "BF16".
std::optional<DType> safetensors_float_type(std::string_view name);

/// A tensor as the file holds it, of any type and rank. It may be a scalar, or empty.
struct RawTensor {
  std::string dtype;  ///< As the format spells it: "F32", "U64".
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;

  /// "U64[3, 2]".
  std::string type_name() const;

  bool operator==(const RawTensor& other) const = default;
};

struct SafetensorsFile {
  std::map<std::string, std::string> metadata;
  std::map<std::string, RawTensor> tensors;

  bool operator==(const SafetensorsFile& other) const = default;
};

/// Reads every tensor into memory, once the header has passed its checks.
SafetensorsFile read_whole_safetensors(const std::filesystem::path& path);

/// Reads only the header: a cheap way to learn what a file is for.
std::map<std::string, std::string> read_safetensors_metadata(const std::filesystem::path& path);

/// Writes atomically. The same content gives the same bytes, and each tensor is aligned for its
/// type with no gap before it, which the reference reader would refuse.
void write_safetensors(const std::filesystem::path& path, const SafetensorsFile& content);

}  // namespace lockstep
