#include <algorithm>
#include <array>
#include <memory>

#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/formats/failed_download.h"
#include "engine/formats/gguf.h"
#include "engine/formats/gguf_shards.h"
#include "engine/formats/gguf_values.h"
#include "engine/formats/header_reader.h"
#include "engine/formats/stored_tensors.h"

namespace lockstep {
namespace {

constexpr int64_t kLongestHeader = int64_t{128} << 20;
constexpr int64_t kMostKeys = int64_t{1} << 16;
constexpr int64_t kMostTensors = int64_t{1} << 18;
constexpr int64_t kLeastKeyBytes = 13;
constexpr int64_t kLeastTensorBytes = 24;

/// GGUF's tensor types by id, for naming one that we lack. Withdrawn ids are blank.
constexpr std::array<std::string_view, 42> kTensorTypeNames = {
    "F32",     "F16",   "Q4_0",   "Q4_1",  "",      "",       "Q5_0", "Q5_1",    "Q8_0",
    "Q8_1",    "Q2_K",  "Q3_K",   "Q4_K",  "Q5_K",  "Q6_K",   "Q8_K", "IQ2_XXS", "IQ2_XS",
    "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8",   "I16",     "I32",
    "I64",     "F64",   "IQ1_M",  "BF16",  "",      "",       "",     "TQ1_0",   "TQ2_0",
    "",        "",      "",       "MXFP4", "NVFP4", "Q1_0"};

std::string tensor_type_name(uint32_t id) {
  const bool is_named = id < kTensorTypeNames.size() && !kTensorTypeNames[id].empty();
  return is_named ? std::string(kTensorTypeNames[id]) : std::to_string(id);
}

/// What becomes of a tensor whose type we lack.
enum class UnknownType : uint8_t { kRefuse, kSkip };

std::optional<DType> dtype_with_id(uint32_t id, UnknownType unknown) {
  for (const DTypeInfo& type : all_dtypes()) {
    if (type.gguf_id == id && id != kNotInGguf) {
      return type.dtype;
    }
  }
  if (unknown == UnknownType::kSkip) {
    return std::nullopt;
  }
  std::vector<std::string> supported;
  for (const DTypeInfo& type : all_dtypes()) {
    if (type.decode != nullptr && type.gguf_id != kNotInGguf) {
      supported.push_back(tensor_type_name(type.gguf_id));
    }
  }
  refuse("type {} is not supported (supported: {})", tensor_type_name(id), join(supported));
}

void read_signature(HeaderReader& reader) {
  std::string magic(kGgufMagic.size(), '\0');
  reader.read(magic.data(), std::ssize(magic));
  if (magic != kGgufMagic) {
    refuse("not a GGUF file: it does not begin with \"{}\"", kGgufMagic);
  }
  const auto version = reader.read<uint32_t>();
  if (version != 0 && (version & 0x00FFFFFFU) == 0) {
    refuse("this GGUF file is big-endian, and only little-endian ones are supported");
  }
  if (version != 2 && version != 3) {
    refuse("GGUF version {} is not supported (supported: 2, 3)", version);
  }
}

int64_t read_limited_count(HeaderReader& reader, std::string_view things, int64_t least_bytes,
                           int64_t limit) {
  const int64_t count = reader.read_count(things, least_bytes);
  if (count > limit) {
    refuse("{} {} are more than the limit of {}", with_commas(count), things, with_commas(limit));
  }
  return count;
}

Metadata read_metadata(HeaderReader& reader, int64_t count) {
  Metadata metadata;
  for (int64_t i = 0; i < count; ++i) {
    const std::string key = reader.read_string();
    if (metadata.contains(key)) {
      refuse("key {} appears twice", printable(key));
    }
    MetadataValue value = with_context(printable(key), [&] { return read_value(reader); });
    // The format asks for int32 here, but some writers store other integers.
    if (key == "tokenizer.ggml.token_type") {
      if (std::optional<std::vector<int32_t>> types = int32_elements(value)) {
        value = std::move(*types);
      }
    }
    metadata.set(key, std::move(value));
  }
  return metadata;
}

int64_t alignment_of(const Metadata& metadata) {
  const int64_t alignment = metadata.integer(kAlignmentKey).value_or(kDefaultAlignment);
  if (alignment < 1 || alignment > kLargestAlignment) {
    refuse("{}: expected 1 to {}, got {}", kAlignmentKey, with_commas(kLargestAlignment),
           alignment);
  }
  return alignment;
}

std::optional<TensorType> read_tensor_type(HeaderReader& reader, UnknownType unknown) {
  const auto rank = reader.read<uint32_t>();
  check_rank(rank);
  // A scalar is a row of one value.
  std::vector<uint64_t> extents(std::max(rank, 1U), 1);
  for (uint32_t axis = rank; axis > 0; --axis) {
    extents[axis - 1] = reader.read<uint64_t>();
  }
  const std::optional<DType> dtype = dtype_with_id(reader.read<uint32_t>(), unknown);
  return dtype ? std::optional(checked_type(*dtype, extents)) : std::nullopt;
}

/// The offsets are from the start of the data.
std::vector<StoredTensor> read_tensor_list(HeaderReader& reader, int64_t count,
                                           UnknownType unknown) {
  std::vector<StoredTensor> tensors(count);
  for (StoredTensor& tensor : tensors) {
    tensor.name = reader.read_string();
    with_context("tensor " + printable(tensor.name), [&] {
      tensor.type = read_tensor_type(reader, unknown);
      tensor.bytes = tensor.type ? tensor.type->bytes() : 0;
      tensor.offset = checked_offset(reader.read<uint64_t>());
    });
  }
  return tensors;
}

void place_tensors(std::vector<StoredTensor>& tensors, int64_t header_bytes, int64_t alignment) {
  for (StoredTensor& tensor : tensors) {
    if (tensor.offset % alignment != 0) {
      refuse("tensor {}: offset {} is not a multiple of the alignment, {}", printable(tensor.name),
             with_commas(tensor.offset), alignment);
    }
    tensor.offset += round_up(header_bytes, alignment);
  }
}

int64_t padded_file_size(const std::vector<StoredTensor>& tensors, int64_t header_bytes,
                         int64_t alignment) {
  int64_t end = 0;
  for (const StoredTensor& tensor : tensors) {
    end = std::max(end, tensor.offset + tensor.bytes);
  }
  return round_up(header_bytes, alignment) + round_up(end, alignment);
}

ModelSource read_one_file(const std::shared_ptr<const InputFile>& file, const Metadata* first,
                          UnknownType unknown) {
  refuse_failed_download(*file);
  HeaderReader reader(*file, kLongestHeader);
  read_signature(reader);
  const int64_t count = read_limited_count(reader, "tensors", kLeastTensorBytes, kMostTensors);
  const int64_t keys = read_limited_count(reader, "keys", kLeastKeyBytes, kMostKeys);

  ModelSource model{file->name(), read_metadata(reader, keys), {}};
  int64_t alignment = alignment_of(model.metadata);
  std::vector<StoredTensor> tensors = read_tensor_list(reader, count, unknown);
  // The `gguf` package aligns every shard alike but says so only in the first, while
  // llama-gguf-split gives the later ones the default. The file's size tells which this is.
  if (first != nullptr && !model.metadata.contains(kAlignmentKey) &&
      padded_file_size(tensors, reader.position(), alignment_of(*first)) == file->size()) {
    alignment = alignment_of(*first);
  }
  place_tensors(tensors, reader.position(), alignment);
  model.tensors = open_tensors(file, std::move(tensors));
  return model;
}

}  // namespace

ModelSource read_gguf(const std::filesystem::path& path) {
  return join_gguf_shards(path, [](const std::filesystem::path& shard, const Metadata* first) {
    const auto file = std::make_shared<const InputFile>(shard);
    return with_context(file->name(),
                        [&] { return read_one_file(file, first, UnknownType::kRefuse); });
  });
}

ModelSource read_known_tensors(const std::filesystem::path& path) {
  ModelSource first;
  for (const std::filesystem::path& shard : gguf_shard_paths(path)) {
    const bool is_first = first.name.empty();
    ModelSource part = read_one_file(std::make_shared<const InputFile>(shard),
                                     is_first ? nullptr : &first.metadata, UnknownType::kSkip);
    if (is_first) {
      first = std::move(part);
    } else {
      first.tensors.merge(part.tensors);
    }
  }
  return first;
}

}  // namespace lockstep
