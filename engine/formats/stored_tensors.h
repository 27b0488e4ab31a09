// What GGUF and safetensors have in common: a list of tensors, each a run of bytes in the file.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/base/file.h"
#include "engine/formats/model_source.h"

namespace lockstep {

/// The most values in a tensor, and the largest offset of one. Far above real use, and low enough
/// that sums and byte counts of such numbers cannot overflow.
inline constexpr uint64_t kLargestTensorSize = uint64_t{1} << 48U;

struct StoredTensor {
  std::string name;
  int64_t offset = 0;  ///< From the start of the file.
  int64_t bytes = 0;
  std::optional<TensorType> type;  ///< Nothing for a tensor that is checked but not offered.
};

void check_rank(uint64_t rank);

/// The type of a tensor whose extents, outermost first, come from a file.
TensorType checked_type(DType dtype, std::span<const uint64_t> extents);

/// An offset from a file, if it is within kLargestTensorSize.
int64_t checked_offset(uint64_t offset);

/// Checks that the tensors lie apart within a file of `file_size` bytes.
void check_placement(std::vector<StoredTensor> tensors, int64_t file_size);

/// Checks that the tensors have distinct names and lie apart within the file, which the sources
/// keep open. The InputErrors do not name the file.
TensorSources open_tensors(const std::shared_ptr<const InputFile>& file,
                           std::vector<StoredTensor> tensors);

}  // namespace lockstep
