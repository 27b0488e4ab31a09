// Safetensors files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "engine/formats/model_source.h"

namespace lockstep {

/// Reads and checks the header. Tensors are read from the file on demand, and keep it open.
/// Integer and boolean tensors, scalars and empty tensors are left out: checkpoints hold such
/// buffers beside their weights. A float type other than F32, F16 and BF16 is refused by name.
TensorSources read_safetensors(const std::filesystem::path& path);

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
