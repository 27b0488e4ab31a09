#include <algorithm>
#include <bit>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/machine.h"
#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/base/thread_pool.h"
#include "engine/formats/gguf.h"
#include "engine/formats/gguf_values.h"

namespace lockstep {
namespace {

constexpr uint32_t kVersion = 3;
constexpr std::string_view kArchitectureKey = "general.architecture";
constexpr size_t kLongestTensorName = 63;  ///< What llama.cpp has room for.

using NamedTensor = TensorSources::value_type;

/// Sorts as `name` should: each number is padded with zeros, so that blk.2 precedes blk.10.
std::string natural_key(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::min(name.size(), name.find_first_not_of(kDigits));
    const std::string_view piece = name.substr(0, std::max<size_t>(digits, 1));
    key += digits > 0 ? fmt::format("{:0>20}", piece) : std::string(piece);
    name.remove_prefix(piece.size());
  }
  return key;
}

std::vector<const NamedTensor*> in_natural_order(const TensorSources& tensors) {
  std::multimap<std::string, const NamedTensor*> by_key;
  for (const NamedTensor& tensor : tensors) {
    by_key.emplace(natural_key(tensor.first), &tensor);
  }
  std::vector<const NamedTensor*> ordered;
  ordered.reserve(by_key.size());
  for (const auto& [key, tensor] : by_key) {
    ordered.push_back(tensor);
  }
  return ordered;
}

/// The model's own alignment if other readers take it: they insist on a power of two, from 8 up.
int64_t portable_alignment(const Metadata& metadata) {
  const int64_t asked = metadata.integer(kAlignmentKey).value_or(kDefaultAlignment);
  const bool in_range = asked >= 8 && asked <= kLargestAlignment;
  return in_range && std::has_single_bit(static_cast<uint64_t>(asked)) ? asked : kDefaultAlignment;
}

void append_metadata(std::string& header, const Metadata& metadata, int64_t alignment) {
  if (const auto architecture = metadata.text(kArchitectureKey)) {
    append_string(header, kArchitectureKey);
    append_value(header, *architecture);
  }
  for (const auto& [key, value] : metadata.entries()) {
    if (key == kAlignmentKey) {
      append_string(header, key);
      append_value(header, static_cast<uint32_t>(alignment));
    } else if (key != kArchitectureKey) {
      append_string(header, key);
      append_value(header, value);
    }
  }
}

void append_tensor_list(std::string& header, const std::vector<const NamedTensor*>& tensors,
                        int64_t alignment) {
  int64_t offset = 0;
  for (const NamedTensor* tensor : tensors) {
    const auto& [name, source] = *tensor;
    if (name.size() > kLongestTensorName) {
      refuse("tensor {}: a name in a GGUF file may have at most {} bytes", printable(name),
             kLongestTensorName);
    }
    append_string(header, name);
    append_number<uint32_t>(header, source.type.shape.rank());
    for (int axis = source.type.shape.rank() - 1; axis >= 0; --axis) {
      append_number<int64_t>(header, source.type.shape[axis]);
    }
    if (info(source.type.dtype).gguf_id == kNotInGguf) {
      refuse("{} is Lockstep's own type, which no GGUF file and no other engine has",
             name_of(source.type.dtype));
    }
    append_number<uint32_t>(header, info(source.type.dtype).gguf_id);
    append_number<int64_t>(header, offset);
    offset += round_up(source.type.bytes(), alignment);
  }
}

void pad(AtomicFile& file, int64_t alignment) {
  file.write(std::string(round_up(file.size(), alignment) - file.size(), '\0'));
}

/// Reading may convert, which takes longer than writing, so all threads read a round of pieces.
void write_tensor(AtomicFile& file, const TensorSource& source, ThreadPool& pool,
                  const std::function<void(int64_t bytes)>& written) {
  constexpr int64_t kPiecesPerThread = 4;
  const int64_t rows = source.type.shape.rows();
  const int64_t step = source.rows_per_piece();
  const int64_t round_rows = step * kPiecesPerThread * pool.threads();
  for (int64_t start = 0; start < rows; start += round_rows) {
    std::vector<std::vector<std::byte>> pieces(ceil_div(std::min(round_rows, rows - start), step));
    pool.for_each(std::ssize(pieces), [&](int64_t index, int /*worker*/) {
      const int64_t first = start + index * step;
      pieces[index] = source.read(first, std::min(step, rows - first));
    });
    for (const std::vector<std::byte>& piece : pieces) {
      file.write(piece.data(), std::ssize(piece));
      written(std::ssize(piece));
    }
  }
}

void write_tensors(AtomicFile& file, const std::vector<const NamedTensor*>& tensors,
                   int64_t alignment, const std::function<void(int64_t, int64_t)>& progress) {
  int64_t total = 0;
  for (const NamedTensor* tensor : tensors) {
    total += tensor->second.type.bytes();
  }
  int64_t done = 0;
  ThreadPool pool(available_cores());
  for (const NamedTensor* tensor : tensors) {
    write_tensor(file, tensor->second, pool, [&](int64_t bytes) {
      done += bytes;
      if (progress) {
        progress(done, total);
      }
    });
    // The last tensor too: llama.cpp counts its padding as part of the data.
    pad(file, alignment);
  }
}

}  // namespace

void write_gguf(const ModelSource& model, const std::filesystem::path& path,
                const std::function<void(int64_t done, int64_t total)>& progress) {
  const std::vector<const NamedTensor*> tensors = in_natural_order(model.tensors);
  std::string header(kGgufMagic);
  append_number(header, kVersion);
  append_number<uint64_t>(header, tensors.size());
  append_number<uint64_t>(header, model.metadata.entries().size());
  int64_t alignment = 0;
  with_context(model.name, [&] {
    alignment = portable_alignment(model.metadata);
    append_metadata(header, model.metadata, alignment);
    append_tensor_list(header, tensors, alignment);
  });

  AtomicFile file(path);
  file.write(header);
  pad(file, alignment);
  write_tensors(file, tensors, alignment, progress);
  file.commit();
}

}  // namespace lockstep
