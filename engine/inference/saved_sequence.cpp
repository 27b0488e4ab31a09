#include "engine/inference/saved_sequence.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "engine/base/digest.h"
#include "engine/base/strings.h"
#include "engine/models/open.h"
#include "engine/ops/orders.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "LOCKSEQ\n";
/// Format 1 has one shape of cell for all tensors, and is written whenever that is enough.
constexpr int64_t kUniformFormat = 1;
/// Format 2 has the shape of its cells before each tensor.
constexpr int64_t kPerTensorFormat = 2;
/// Format 3 is format 2, and then recurrent states.
constexpr int64_t kRecurrentFormat = 3;
/// Within these limits, the bytes of a tensor fit in 63 bits.
constexpr int64_t kMostTokens = int64_t{1} << 28;
constexpr int64_t kLargestSize = int64_t{1} << 16;
constexpr int64_t kPreambleBytes = 24;  // The magic, the format and the size of the whole.
constexpr int64_t kChecksumBytes = 32;

void add_config(Digest& digest, const ModelConfig& config) {
  Metadata metadata;
  write_config(config, metadata);
  for (const auto& entry : metadata.entries()) {
    std::visit(
        [&](const auto& value) {
          using Value = std::decay_t<decltype(value)>;
          if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>) {
            digest.add(fmt::format("{}={}\n", entry.first, value));
          } else if constexpr (std::is_same_v<Value, std::vector<int32_t>>) {
            digest.add(entry.first).template add_values<int32_t>(value);
          } else {
            throw std::logic_error(entry.first + " has no place in a model's fingerprint");
          }
        },
        entry.second);
  }
  digest.add(added_fields_text(config));
}

template <typename Element>
void put_values(std::string& bytes, std::span<const Element> values) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

void put_integer(std::string& bytes, int64_t value) {
  put_values<int64_t>(bytes, {&value, 1});
}

void put_text(std::string& bytes, std::string_view text) {
  put_integer(bytes, std::ssize(text));
  bytes.append(text);
}

/// Takes fields off the front of some bytes. No count in them makes it allocate more than is left.
class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes) : left_(bytes) {}

  int64_t left() const { return std::ssize(left_); }

  int64_t integer() {
    int64_t value = 0;
    std::memcpy(&value, take(sizeof(value)).data(), sizeof(value));
    return value;
  }

  int64_t count(std::string_view what, int64_t smallest, int64_t largest) {
    const int64_t value = integer();
    if (value < smallest || value > largest) {
      refuse("the saved sequence is damaged: its {} is {}", what, value);
    }
    return value;
  }

  std::string text() { return std::string(take(integer())); }

  Tensor tensor(const TensorType& type) {
    const std::string_view content = take(type.bytes());
    Tensor result(type);
    std::ranges::copy(std::as_bytes(std::span(content)), result.data());
    return result;
  }

 private:
  std::string_view take(int64_t bytes) {
    if (bytes < 0 || bytes > left()) {
      refuse("the saved sequence is damaged: a field of {} bytes passes its end", bytes);
    }
    const std::string_view taken = left_.substr(0, bytes);
    left_.remove_prefix(bytes);
    return taken;
  }

  std::string_view left_;
};

/// The shape of one cell: [heads, head_dim].
using CellShape = std::array<int64_t, 2>;

CellShape cell_shape_of(const Tensor& tensor) {
  return {tensor.shape()[1], tensor.shape()[2]};
}

CellShape read_cell_shape(FieldReader& fields) {
  return {fields.count("number of heads", 1, kLargestSize),
          fields.count("head dim", 1, kLargestSize)};
}

/// Empty if there are none.
std::string recurrent_fields(const std::vector<Tensor>& states) {
  std::string bytes;
  for (const Tensor& state : states) {
    put_integer(bytes, state.shape().rank());
    for (int axis = 0; axis < state.shape().rank(); ++axis) {
      put_integer(bytes, state.shape()[axis]);
    }
    put_values<std::byte>(bytes, state.bytes());
  }
  return bytes;
}

Tensor read_recurrent_state(FieldReader& fields) {
  constexpr int64_t kLargestExtent = int64_t{1} << 20;
  Shape shape;
  for (int64_t axes = fields.count("rank of a state", 1, 3); axes > 0; --axes) {
    shape.push_back(fields.count("extent of a state", 1, kLargestExtent));
  }
  return fields.tensor({DType::kF32, shape});
}

struct Envelope {
  int64_t format;
  std::string_view fields;  ///< The bytes between the preamble and the checksum.
};

/// Checks the preamble and the checksum.
Envelope open_envelope(std::string_view bytes) {
  const int64_t size = std::ssize(bytes);
  if (!bytes.starts_with(kMagic)) {
    refuse("not a saved sequence: it does not begin with LOCKSEQ");
  }
  if (size < kPreambleBytes + kChecksumBytes) {
    refuse("the saved sequence is cut short: it has only {} bytes", size);
  }
  FieldReader preamble(bytes.substr(kMagic.size()));
  const int64_t format = preamble.integer();
  if (format < kUniformFormat || format > kRecurrentFormat) {
    refuse("the saved sequence has format {}, but this version of Lockstep reads formats {} to {}",
           format, kUniformFormat, kRecurrentFormat);
  }
  if (const int64_t whole = preamble.integer(); whole != size) {
    refuse("the saved sequence is {}: it has {} bytes, and should have {}",
           size < whole ? "cut short" : "damaged", with_commas(size), with_commas(whole));
  }
  const std::string_view covered = bytes.substr(0, size - kChecksumBytes);
  if (Digest().add(covered).hex() != bytes.substr(covered.size())) {
    refuse("the saved sequence is damaged: its checksum does not match");
  }
  return {format, covered.substr(kPreambleBytes)};
}

void check_identity(const ModelIdentity& saved, const ModelIdentity& own, const std::string& name) {
  if (saved.architecture != own.architecture || saved.weight_type != own.weight_type) {
    refuse("the sequence was saved from a {} model with {} weights, but {} is {} with {}",
           printable(saved.architecture), printable(saved.weight_type), name, own.architecture,
           own.weight_type);
  }
  if (saved.kv_type != own.kv_type) {
    refuse("the sequence was saved from a KV cache of {}, but this one is {}",
           printable(saved.kv_type), own.kv_type);
  }
  if (saved.fingerprint != own.fingerprint &&
      saved.fingerprint != own.fingerprint.substr(0, kChecksumBytes)) {
    refuse("the sequence was saved from another model than {}: their sizes or weights differ",
           name);
  }
}

}  // namespace

ModelIdentity identify(const Model& model, ThreadPool& pool) {
  Digest digest;
  add_config(digest, model.config());
  for (const auto& [name, tensor] : model.source().tensors) {
    digest.add(fmt::format("{} {}\n", name, tensor.type.to_string()));
    const int64_t rows = tensor.type.shape.rows();
    for (const int64_t row : {int64_t{0}, rows / 2, rows - 1}) {
      digest.add_values<std::byte>(tensor.read(row, 1));
    }
  }
  return {.architecture = model.config().architecture,
          .weight_type = std::string(name_of(main_type(model.source()))),
          .kv_type = std::string(name_of(model.kv_type())),
          .fingerprint = digest.hex() + model.weights_digest(pool)};
}

void check_saved(const SavedSequence& saved, const Model& model, const ModelIdentity& identity) {
  check_identity(saved.model, identity, model.source().name);
  model.check_tokens(saved.tokens);
  const int64_t length = std::ssize(saved.tokens);
  if (saved.shifted_from && (*saved.shifted_from < 0 || *saved.shifted_from >= length)) {
    refuse("the saved sequence is shifted from position {}, but has {} tokens", *saved.shifted_from,
           length);
  }
  const std::vector<KvState>& layers = model.state_spec().kv;
  const auto check_tensors = [&](const std::vector<Tensor>& tensors, PagedTensor KvState::*part) {
    if (tensors.size() != layers.size()) {
      refuse("the saved sequence has {} layers, but the model has {}", tensors.size(),
             layers.size());
    }
    for (size_t index = 0; index < layers.size(); ++index) {
      const TensorType expected = (layers[index].*part).type_for(length);
      if (tensors[index].type() != expected) {
        refuse("a layer of the saved sequence is {}, but should be {}",
               tensors[index].type().to_string(), expected.to_string());
      }
    }
  };
  check_tensors(saved.keys, &KvState::keys);
  check_tensors(saved.values, &KvState::values);
  if (!std::ranges::equal(saved.recurrent, model.state_spec().recurrent, {}, &Tensor::type,
                          &RecurrentState::type)) {
    refuse("the saved sequence's {} recurrent states are not the model's {}",
           saved.recurrent.size(), model.state_spec().recurrent.size());
  }
}

std::string serialise(const SavedSequence& saved) {
  LOCKSTEP_ASSERT(!saved.keys.empty() && saved.keys.size() == saved.values.size());
  std::vector<const Tensor*> tensors;
  for (size_t layer = 0; layer < saved.keys.size(); ++layer) {
    tensors.insert(tensors.end(), {&saved.keys[layer], &saved.values[layer]});
  }
  const CellShape first_shape = cell_shape_of(*tensors.front());
  const std::string recurrent = recurrent_fields(saved.recurrent);
  const int64_t least_format = recurrent.empty() ? kPerTensorFormat : kRecurrentFormat;
  const bool uniform = recurrent.empty() && std::ranges::all_of(tensors, [&](const Tensor* tensor) {
                         return cell_shape_of(*tensor) == first_shape;
                       });

  std::string header;
  const ModelIdentity& model = saved.model;
  for (const std::string& text :
       {model.architecture, model.weight_type, model.kv_type, model.fingerprint}) {
    put_text(header, text);
  }
  put_integer(header, std::ssize(saved.tokens));
  put_integer(header, std::ssize(saved.keys));
  if (uniform) {
    put_values<int64_t>(header, first_shape);
  }
  put_integer(header, saved.shifted_from.value_or(-1));
  put_integer(header, saved.exact ? kNumericsVersion : 0);
  put_values<Token>(header, saved.tokens);

  int64_t size = kPreambleBytes + std::ssize(header) + std::ssize(recurrent) + kChecksumBytes;
  for (const Tensor* tensor : tensors) {
    size += (uniform ? 0 : int64_t{sizeof(CellShape)}) + tensor->type().bytes();
  }
  std::string bytes(kMagic);
  bytes.reserve(size);
  put_integer(bytes, uniform ? kUniformFormat : least_format);
  put_integer(bytes, size);
  bytes += header;
  for (const Tensor* tensor : tensors) {
    if (!uniform) {
      put_values<int64_t>(bytes, cell_shape_of(*tensor));
    }
    put_values<std::byte>(bytes, tensor->bytes());
  }
  bytes += recurrent;
  bytes += Digest().add(bytes).hex();
  return bytes;
}

SavedSequence parse_saved_sequence(std::string_view bytes) {
  const Envelope envelope = open_envelope(bytes);
  const bool uniform = envelope.format == kUniformFormat;
  FieldReader fields(envelope.fields);
  SavedSequence saved{.model = {fields.text(), fields.text(), fields.text(), fields.text()}};
  const int64_t length = fields.count("length", 0, kMostTokens);
  const int64_t layers = fields.count("number of layers", 1, kLargestSize);
  const CellShape common_shape = uniform ? read_cell_shape(fields) : CellShape{};
  if (const int64_t first = fields.count("first shifted position", -1, length - 1); first >= 0) {
    saved.shifted_from = first;
  }
  saved.exact = fields.count("numerics version", 0, kLargestSize) == kNumericsVersion;

  const Tensor tokens = fields.tensor({DType::kI32, {length}});
  saved.tokens.assign(tokens.values<Token>().begin(), tokens.values<Token>().end());
  const DType dtype = parse_cache_type(saved.model.kv_type);
  const auto read_tensor = [&] {
    const CellShape cell = uniform ? common_shape : read_cell_shape(fields);
    return fields.tensor({dtype, {length, cell[0], cell[1]}});
  };
  for (int64_t layer = 0; layer < layers; ++layer) {
    saved.keys.push_back(read_tensor());
    saved.values.push_back(read_tensor());
  }
  while (envelope.format == kRecurrentFormat && fields.left() > 0) {
    saved.recurrent.push_back(read_recurrent_state(fields));
  }
  if (fields.left() > 0) {
    refuse("the saved sequence is damaged: {} bytes follow its last layer", fields.left());
  }
  return saved;
}

}  // namespace lockstep
