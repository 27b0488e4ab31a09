#include "engine/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <memory>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/safetensors_header.h"
#include "engine/formats/stored_tensors.h"

namespace lockstep {
namespace {

using safetensors_format::Entry;

/// Types that are weights only together with other tensors, if at all.
constexpr auto kRawTypes =
    std::to_array<std::string_view>({"BOOL", "U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64",
                                     "F8_E4M3", "F8_E5M2", "F8_E8M0"});

DType float_type(std::string_view name) {
  const std::optional<DType> dtype = safetensors_float_type(name);
  if (!dtype) {
    refuse("type {} is not supported (supported: F32, F16, BF16, and with scales F8_E4M3, F8_E5M2)",
           printable(name));
  }
  return *dtype;
}

std::string type_name_of(const std::string& dtype, const std::vector<int64_t>& shape) {
  std::vector<std::string> extents;
  extents.reserve(shape.size());
  for (const int64_t extent : shape) {
    extents.push_back(std::to_string(extent));
  }
  return fmt::format("{}[{}]", dtype, join(extents));
}

bool is_empty(const Entry& entry) {
  return std::ranges::count(entry.extents, uint64_t{0}) > 0;
}

void check_span(const Entry& entry, const std::string& type_name, int64_t bytes) {
  if (bytes != entry.bytes) {
    refuse("{} takes {} bytes, but data_offsets span {}", printable(type_name), with_commas(bytes),
           with_commas(entry.bytes));
  }
}

/// Nothing for a tensor that is no weight.
std::optional<TensorType> weight_type(const Entry& entry) {
  if (std::ranges::count(kRawTypes, entry.dtype) > 0 || is_empty(entry) || entry.extents.empty()) {
    return std::nullopt;
  }
  const DType dtype = float_type(entry.dtype);
  // A vision tower's convolution over frames has more axes than any weight that we run.
  std::vector<uint64_t> extents = entry.extents;
  if (extents.size() > kMaxRank) {
    const int64_t values =
        safetensors_format::tensor_bytes(entry.dtype, extents) / bytes_of(dtype, 1);
    extents = {1, 1, values / extents.back(), extents.back()};
  }
  const TensorType type = checked_type(dtype, extents);
  check_span(entry, type.to_string(), type.bytes());
  return type;
}

/// A tensor with its type and shape, and no bytes yet.
RawTensor unread_tensor(const Entry& entry) {
  const int64_t bytes = safetensors_format::tensor_bytes(entry.dtype, entry.extents);
  RawTensor tensor{entry.dtype, {entry.extents.begin(), entry.extents.end()}, {}};
  check_span(entry, tensor.type_name(), bytes);
  return tensor;
}

RawSource raw_source(const std::shared_ptr<const InputFile>& file, const Entry& entry) {
  RawTensor tensor = unread_tensor(entry);
  return {std::move(tensor.dtype), std::move(tensor.shape),
          [file, offset = entry.offset, size = entry.bytes](int64_t first, int64_t count) {
            LOCKSTEP_ASSERT(first >= 0 && count >= 0 && first + count <= size);
            std::vector<std::byte> bytes(count);
            file->read_at(offset + first, count, bytes.data());
            return bytes;
          }};
}

std::map<std::string, std::string> checked_metadata(const nlohmann::json& metadata) {
  if (metadata.is_null()) {
    return {};
  }
  const auto is_text = [](const nlohmann::json& value) { return value.is_string(); };
  if (!metadata.is_object() || !std::all_of(metadata.begin(), metadata.end(), is_text)) {
    refuse("{}: expected an object of strings", safetensors_format::kMetadataKey);
  }
  return metadata.get<std::map<std::string, std::string>>();
}

/// The header's content, with tensors that are safe to allocate and read.
SafetensorsFile unread_content(const safetensors_format::Header& header, int64_t file_size) {
  SafetensorsFile content{checked_metadata(header.metadata), {}};
  std::vector<StoredTensor> places;
  places.reserve(header.entries.size());
  for (const Entry& entry : header.entries) {
    content.tensors[entry.name] =
        with_context("tensor " + printable(entry.name), [&] { return unread_tensor(entry); });
    places.push_back({entry.name, entry.offset, entry.bytes, std::nullopt});
  }
  check_placement(std::move(places), file_size);
  return content;
}

}  // namespace

std::optional<DType> safetensors_float_type(std::string_view name) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBf16}) {
    if (lowercase(name) == name_of(dtype)) {
      return dtype;
    }
  }
  return std::nullopt;
}

SafetensorsTensors read_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  return with_context(file->name(), [&] {
    const safetensors_format::Header header = safetensors_format::read_header(*file);
    std::vector<StoredTensor> tensors;
    RawSources raw;
    for (const Entry& entry : header.entries) {
      with_context("tensor " + printable(entry.name), [&] {
        tensors.push_back({entry.name, entry.offset, entry.bytes, weight_type(entry)});
        if (!is_empty(entry)) {
          raw[entry.name] = raw_source(file, entry);
        }
      });
    }
    return SafetensorsTensors{open_tensors(file, std::move(tensors)), std::move(raw)};
  });
}

std::string RawSource::type_name() const {
  return type_name_of(dtype, shape);
}

std::string RawTensor::type_name() const {
  return type_name_of(dtype, shape);
}

SafetensorsFile read_whole_safetensors(const std::filesystem::path& path) {
  const InputFile file(path);
  const safetensors_format::Header header =
      with_context(file.name(), [&] { return safetensors_format::read_header(file); });
  SafetensorsFile content =
      with_context(file.name(), [&] { return unread_content(header, file.size()); });
  for (const Entry& entry : header.entries) {
    std::vector<std::byte>& bytes = content.tensors.at(entry.name).bytes;
    bytes.resize(entry.bytes);
    file.read_at(entry.offset, entry.bytes, bytes.data());
  }
  return content;
}

std::map<std::string, std::string> read_safetensors_metadata(const std::filesystem::path& path) {
  const InputFile file(path);
  return with_context(file.name(), [&] {
    return checked_metadata(safetensors_format::read_header(file).metadata);
  });
}

}  // namespace lockstep
