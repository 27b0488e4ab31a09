#include "engine/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <memory>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/failed_download.h"
#include "engine/formats/header_reader.h"
#include "engine/formats/json.h"
#include "engine/formats/stored_tensors.h"

namespace lockstep {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLongestHeader = int64_t{32} << 20;

constexpr std::array<std::string_view, 9> kIntegerTypes = {"BOOL", "U8",  "I8",  "U16", "I16",
                                                           "U32",  "I32", "U64", "I64"};

DType float_type(std::string_view name) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBf16}) {
    if (lowercase(name) == name_of(dtype)) {
      return dtype;
    }
  }
  refuse("type {} is not supported (supported: F32, F16, BF16)", printable(name));
}

std::vector<uint64_t> read_sizes(const Json& entry, const char* key) {
  const auto is_size = [](const Json& element) { return element.is_number_unsigned(); };
  const auto sizes = entry.find(key);
  if (sizes == entry.end() || !sizes->is_array() ||
      !std::all_of(sizes->begin(), sizes->end(), is_size)) {
    refuse("{}: expected an array of integers, none of them negative", key);
  }
  return sizes->get<std::vector<uint64_t>>();
}

/// Nothing for a tensor that is no weight.
std::optional<TensorType> read_type(const Json& entry) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) {
    refuse("dtype: expected a string");
  }
  const auto& name = dtype->get_ref<const std::string&>();
  const std::vector<uint64_t> extents = read_sizes(entry, "shape");
  const bool is_integer = std::count(kIntegerTypes.begin(), kIntegerTypes.end(), name) > 0;
  const bool is_empty = std::count(extents.begin(), extents.end(), 0) > 0;
  if (is_integer || is_empty || extents.empty()) {
    return std::nullopt;
  }
  return checked_type(float_type(name), extents);
}

StoredTensor read_tensor(const std::string& name, const Json& entry, int64_t data_start) {
  const std::optional<TensorType> type = read_type(entry);
  const std::vector<uint64_t> offsets = read_sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    refuse("data_offsets: expected a start, and an end that is not before it");
  }
  const int64_t start = checked_offset(offsets[0]);
  const int64_t bytes = checked_offset(offsets[1]) - start;
  if (type && type->bytes() != bytes) {
    refuse("{} takes {} bytes, but data_offsets span {}", type->to_string(),
           with_commas(type->bytes()), with_commas(bytes));
  }
  return {name, data_start + start, bytes, type};
}

/// The format has no magic number, but its header is an object that follows eight bytes of length.
void check_signature(const InputFile& file) {
  HeaderReader reader(file, kLongestHeader);
  reader.skip(sizeof(uint64_t));
  if (reader.read<char>() != '{') {
    refuse("not a safetensors file: no JSON header begins at byte 8");
  }
}

std::vector<StoredTensor> read_tensor_list(const InputFile& file) {
  refuse_failed_download(file);
  check_signature(file);
  HeaderReader reader(file, kLongestHeader);
  const std::string text = reader.read_string();
  const Json header =
      with_context("header", [&] { return parse_json(text, RepeatedKeys::kRefuse); });

  std::vector<StoredTensor> tensors;
  for (const auto& entry : header.get_ref<const Json::object_t&>()) {
    if (entry.first != "__metadata__") {
      with_context("tensor " + printable(entry.first), [&] {
        tensors.push_back(read_tensor(entry.first, entry.second, reader.position()));
      });
    }
  }
  return tensors;
}

}  // namespace

TensorSources read_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  return with_context(file->name(), [&] { return open_tensors(file, read_tensor_list(*file)); });
}

}  // namespace lockstep
