#include "engine/formats/safetensors_header.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/formats/failed_download.h"
#include "engine/formats/header_reader.h"
#include "engine/formats/json.h"
#include "engine/formats/stored_tensors.h"

namespace lockstep::safetensors_format {
namespace {

using Json = nlohmann::json;

struct ElementType {
  std::string_view name;
  int64_t bytes;
};

constexpr auto kElementTypes = std::to_array<ElementType>({{"BOOL", 1},
                                                           {"U8", 1},
                                                           {"I8", 1},
                                                           {"F8_E4M3", 1},
                                                           {"F8_E5M2", 1},
                                                           {"F8_E8M0", 1},
                                                           {"U16", 2},
                                                           {"I16", 2},
                                                           {"F16", 2},
                                                           {"BF16", 2},
                                                           {"U32", 4},
                                                           {"I32", 4},
                                                           {"F32", 4},
                                                           {"U64", 8},
                                                           {"I64", 8},
                                                           {"F64", 8},
                                                           {"C64", 8}});

std::vector<uint64_t> read_sizes(const Json& entry, const char* key) {
  const auto is_size = [](const Json& element) { return element.is_number_unsigned(); };
  const auto sizes = entry.find(key);
  if (sizes == entry.end() || !sizes->is_array() ||
      !std::all_of(sizes->begin(), sizes->end(), is_size)) {
    refuse("{}: expected an array of integers, none of them negative", key);
  }
  return sizes->get<std::vector<uint64_t>>();
}

Entry read_entry(const std::string& name, const Json& entry, int64_t data_start) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) {
    refuse("dtype: expected a string");
  }
  std::vector<uint64_t> extents = read_sizes(entry, "shape");
  const std::vector<uint64_t> offsets = read_sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    refuse("data_offsets: expected a start, and an end that is not before it");
  }
  const int64_t start = checked_offset(offsets[0]);
  const int64_t bytes = checked_offset(offsets[1]) - start;
  return {name, dtype->get<std::string>(), std::move(extents), data_start + start, bytes};
}

/// The format has no magic number, but its header is an object that follows eight bytes of length.
void check_signature(const InputFile& file) {
  HeaderReader reader(file, kLongestHeader);
  reader.skip(sizeof(uint64_t));
  if (reader.read<char>() != '{') {
    refuse("not a safetensors file: no JSON header begins at byte 8");
  }
}

}  // namespace

Header read_header(const InputFile& file) {
  refuse_failed_download(file);
  check_signature(file);
  HeaderReader reader(file, kLongestHeader);
  const std::string text = reader.read_string();
  const Json json = with_context("header", [&] { return parse_json(text, RepeatedKeys::kRefuse); });

  std::vector<Entry> entries;
  for (const auto& member : json.get_ref<const Json::object_t&>()) {
    if (member.first != kMetadataKey) {
      with_context("tensor " + printable(member.first), [&] {
        entries.push_back(read_entry(member.first, member.second, reader.position()));
      });
    }
  }
  return {std::move(entries), json.value(kMetadataKey, Json())};
}

int64_t element_bytes(std::string_view dtype) {
  for (const ElementType& type : kElementTypes) {
    if (type.name == dtype) {
      return type.bytes;
    }
  }
  refuse("type {} is not supported", printable(dtype));
}

int64_t tensor_bytes(std::string_view dtype, std::span<const uint64_t> extents) {
  // An empty tensor's other extents are held to the limit too, since its user may multiply them.
  uint64_t values = 1;
  bool is_empty = false;
  for (const uint64_t extent : extents) {
    if (extent > kLargestTensorSize / values) {
      refuse("it has more than the limit of {} values", with_commas(kLargestTensorSize));
    }
    values *= std::max<uint64_t>(extent, 1);
    is_empty = is_empty || extent == 0;
  }
  return element_bytes(dtype) * (is_empty ? 0 : static_cast<int64_t>(values));
}

}  // namespace lockstep::safetensors_format
