#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/safetensors.h"
#include "engine/formats/safetensors_header.h"

namespace lockstep {
namespace {

using NamedTensor = std::pair<const std::string, RawTensor>;

constexpr size_t kWidestElement = 8;

/// The widest elements come first, which aligns every tensor without padding. Then by name.
std::vector<const NamedTensor*> in_file_order(const SafetensorsFile& content) {
  std::vector<const NamedTensor*> tensors;
  tensors.reserve(content.tensors.size());
  for (const NamedTensor& tensor : content.tensors) {
    tensors.push_back(&tensor);
  }
  std::ranges::stable_sort(tensors, std::greater{}, [](const NamedTensor* tensor) {
    return safetensors_format::element_bytes(tensor->second.dtype);
  });
  return tensors;
}

std::string header_text(const std::map<std::string, std::string>& metadata,
                        const std::vector<const NamedTensor*>& tensors) {
  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) {
    header[safetensors_format::kMetadataKey] = metadata;
  }
  int64_t offset = 0;
  for (const NamedTensor* named : tensors) {
    const auto& [name, tensor] = *named;
    const std::vector<uint64_t> extents(tensor.shape.begin(), tensor.shape.end());
    const int64_t bytes = safetensors_format::tensor_bytes(tensor.dtype, extents);
    LOCKSTEP_ASSERT(name != safetensors_format::kMetadataKey && bytes == std::ssize(tensor.bytes));
    header[name] = {
        {"dtype", tensor.dtype}, {"shape", extents}, {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  // A path in the metadata need not be UTF-8, which the header must be.
  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  text.append((kWidestElement - text.size() % kWidestElement) % kWidestElement, ' ');
  return text;
}

}  // namespace

void write_safetensors(const std::filesystem::path& path, const SafetensorsFile& content) {
  const std::vector<const NamedTensor*> tensors = in_file_order(content);
  const std::string header = header_text(content.metadata, tensors);
  const int64_t length = std::ssize(header);
  if (length + int64_t{sizeof(length)} > safetensors_format::kLongestHeader) {
    refuse("{}: its header would take {}, and the limit is {}", path.string(), human_bytes(length),
           human_bytes(safetensors_format::kLongestHeader));
  }
  AtomicFile file(path);
  file.write(&length, sizeof(length));
  file.write(header);
  for (const NamedTensor* tensor : tensors) {
    file.write(tensor->second.bytes.data(), std::ssize(tensor->second.bytes));
  }
  file.commit();
}

}  // namespace lockstep
