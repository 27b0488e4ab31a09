#include "engine/formats/stored_tensors.h"

#include <algorithm>
#include <tuple>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/tensor/finite.h"

namespace lockstep {
namespace {

TensorSource source_in_file(const std::shared_ptr<const InputFile>& file, const TensorType& type,
                            int64_t offset) {
  const int64_t rows = type.shape.rows();
  const int64_t row_bytes = type.row_bytes();
  return {type, [=](int64_t first, int64_t count, std::byte* destination) {
            LOCKSTEP_ASSERT(first >= 0 && count >= 0 && first + count <= rows);
            file->read_at(offset + first * row_bytes, count * row_bytes, destination);
          }};
}

}  // namespace

void check_rank(uint64_t rank) {
  if (rank > kMaxRank) {
    refuse("it has {} axes, and the limit is {}", rank, kMaxRank);
  }
}

TensorType checked_type(DType dtype, std::span<const uint64_t> extents) {
  check_rank(extents.size());
  TensorType type{dtype, {}};
  uint64_t values = 1;
  for (const uint64_t extent : extents) {
    if (extent == 0) {
      refuse("it has an extent of zero");
    }
    if (extent > kLargestTensorSize / values) {
      refuse("it has more than the limit of {} values", with_commas(kLargestTensorSize));
    }
    values *= extent;
    type.shape.push_back(static_cast<int64_t>(extent));
  }
  if (type.shape.width() % info(dtype).block_size != 0) {
    refuse("a row of {} values is not a whole number of {} blocks, which hold {}",
           type.shape.width(), name_of(dtype), info(dtype).block_size);
  }
  return type;
}

int64_t checked_offset(uint64_t offset) {
  if (offset > kLargestTensorSize) {
    refuse("offset {} is past the limit of {}", offset, human_bytes(kLargestTensorSize));
  }
  return static_cast<int64_t>(offset);
}

void check_placement(std::vector<StoredTensor> tensors, int64_t file_size) {
  std::sort(tensors.begin(), tensors.end(), [](const StoredTensor& a, const StoredTensor& b) {
    return std::tie(a.offset, a.name) < std::tie(b.offset, b.name);
  });
  const StoredTensor* previous = nullptr;
  for (const StoredTensor& tensor : tensors) {
    const int64_t end = tensor.offset + tensor.bytes;
    if (end > file_size) {
      refuse("tensor {} ends at byte {}, but the file has {} (an unfinished download?)",
             printable(tensor.name), with_commas(end), with_commas(file_size));
    }
    if (tensor.bytes == 0) {
      continue;
    }
    if (previous != nullptr && tensor.offset < previous->offset + previous->bytes) {
      refuse("tensors {} and {} overlap at byte {}", printable(previous->name),
             printable(tensor.name), with_commas(tensor.offset));
    }
    previous = &tensor;
  }
}

TensorSources open_tensors(const std::shared_ptr<const InputFile>& file,
                           std::vector<StoredTensor> tensors) {
  TensorSources sources;
  for (const StoredTensor& tensor : tensors) {
    if (sources.contains(tensor.name)) {
      refuse("tensor {} appears twice", printable(tensor.name));
    }
    if (tensor.type) {
      const std::string name = fmt::format("{}: tensor {}", file->name(), printable(tensor.name));
      sources.emplace(tensor.name,
                      refusing_non_finite(source_in_file(file, *tensor.type, tensor.offset), name,
                                          "a weight is NaN or infinite"));
    }
  }
  check_placement(std::move(tensors), file->size());
  return sources;
}

}  // namespace lockstep
