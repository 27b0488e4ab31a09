#include "harness/ops/stored.h"

#include <algorithm>

#include "engine/base/fields.h"
#include "engine/base/strings.h"
#include "engine/formats/safetensors.h"
#include "engine/formats/stored_tensors.h"
#include "harness/ops/record.h"
#include "harness/support/json.h"

namespace lockstep {
namespace {

constexpr const char* kFormat = "lockstep-operands";
constexpr const char* kVersion = "1";

const std::vector<std::string>& kind_names() {
  static const std::vector<std::string> kNames = {"per_token", "shared", "weight", "key_cache"};
  return kNames;
}

size_t index_of(const JsonValue& json, std::string_view what,
                const std::vector<std::string>& known) {
  const std::string& word = json.text();
  const auto found = std::ranges::find(known, word);
  if (found == known.end()) {
    json.blame([&] { refuse_unknown(what, word, known); });
  }
  return found - known.begin();
}

double written(float value) {
  return value;
}
int64_t written(int64_t value) {
  return value;
}
bool written(bool value) {
  return value;
}

std::vector<int64_t> written(const Shape& shape) {
  std::vector<int64_t> extents(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    extents[axis] = shape[axis];
  }
  return extents;
}

std::string written(RopeStyle style) {
  return style == RopeStyle::kAdjacent ? "adjacent" : "half_split";
}

void read(const JsonValue& json, float& value) {
  value = static_cast<float>(json.real());
}
void read(const JsonValue& json, int64_t& value) {
  value = json.integer();
}
void read(const JsonValue& json, bool& value) {
  value = json.flag();
}

void read(const JsonValue& json, Shape& shape) {
  for (const JsonValue& extent : json.list()) {
    if (shape.rank() == kMaxRank) {
      json.refuse_as("at most four extents");
    }
    shape.push_back(extent.integer());
  }
}

void read(const JsonValue& json, RopeStyle& style) {
  style = static_cast<RopeStyle>(index_of(json, "style", {"adjacent", "half_split"}));
}

template <size_t... Index>
Op default_op(size_t index, std::index_sequence<Index...> /*all*/) {
  return std::array{Op(std::in_place_index<Index>)...}[index];
}

Op with_parameters(Op op, const JsonValue& json) {
  const auto field = [&](std::string_view name, auto& value, Presence presence) {
    const std::string key(name);
    if (presence == Presence::kRequired || json["parameters"].find(key)) {
      read(json["parameters"][key], value);
    }
  };
  std::visit([&](auto& concrete) { for_each_field(concrete, field); }, op);
  return op;
}

Op read_op(const JsonValue& json) {
  return with_parameters(default_op(index_of(json["op"], "op", op_names()),
                                    std::make_index_sequence<std::variant_size_v<Op>>()),
                         json);
}

/// Another engine trusts them as it does the operands.
Angles read_angles(const JsonValue& json, const OpInstance& instance) {
  Angles angles{std::get<RopeTable>(with_parameters(RopeTable{}, json))};
  for (const JsonValue& position : json["positions"].list()) {
    angles.positions.push_back(static_cast<int32_t>(position.integer()));
  }
  for (const JsonValue& divisor : json["divisors"].list()) {
    read(divisor, angles.divisors.emplace_back());
  }
  if (angles.table.infer({DType::kI32, {std::ssize(angles.positions)}}) !=
          instance.operands.back().type() ||
      (!angles.divisors.empty() && std::ssize(angles.divisors) != angles.table.pairs)) {
    json.reject("they do not make a table like the last operand");
  }
  return angles;
}

/// Safetensors has no quantised types, so their rows are bytes.
RawTensor describe(const TensorType& type) {
  RawTensor raw{.dtype = is_quantised(type.dtype) ? "u8" : std::string(name_of(type.dtype))};
  for (char& letter : raw.dtype) {
    letter = letter >= 'a' ? static_cast<char>(letter - 'a' + 'A') : letter;
  }
  raw.shape = written(type.shape);
  raw.shape.back() = is_quantised(type.dtype) ? type.row_bytes() : type.shape.width();
  return raw;
}

std::string tensor_name(size_t operand) {
  return fmt::format("operands/{}", operand);
}

Operand read_operand(const JsonValue& json, const std::string& name, const SafetensorsFile& file) {
  const std::string word = json["type"].text();
  std::vector<int64_t> extents;
  read_value(json["shape"], extents);
  if (extents.empty()) {
    json["shape"].refuse_as("at least one extent");
  }
  const TensorType type = json.blame([&] {
    const std::vector<uint64_t> sizes(extents.begin(), extents.end());
    return checked_type(word == "i32" ? DType::kI32 : parse_weight_type(word), sizes);
  });
  const auto stored = file.tensors.find(name);
  const RawTensor expected = describe(type);
  if (stored == file.tensors.end() || stored->second.dtype != expected.dtype ||
      stored->second.shape != expected.shape) {
    refuse("{}: there is no tensor {} that holds {}", json.place(), name, type.to_string());
  }
  Operand operand{static_cast<Operand::Kind>(index_of(json["kind"], "kind", kind_names())),
                  Tensor(type), json["pitch"].integer()};
  std::ranges::copy(stored->second.bytes, operand.tensor.data());
  return operand;
}

void check_kind(const OpInstance& instance, size_t index) {
  using enum Operand::Kind;
  constexpr int64_t kLongestPitch = int64_t{1} << 24;
  const Operand& operand = instance.operands[index];
  const TensorType& type = operand.tensor.type();
  const Shape& first = instance.operands[0].tensor.shape();
  const bool spans_tokens = type.shape.rank() == first.rank() && type.shape[0] == first[0];
  const bool per_token = operand.kind == kPerToken;
  const auto token_axis = record_of(instance.op).token_axis;
  const TokenAxis axis = token_axis != nullptr ? token_axis(instance, index) : TokenAxis::kYes;
  const bool fits = axis == TokenAxis::kUnlessBroadcast
                        ? per_token == spans_tokens || (!per_token && first[0] == 1)
                        : per_token == (axis == TokenAxis::kYes);
  const bool only_weight =
      type.dtype != DType::kF32 && type.dtype != DType::kI32 && type.shape.rank() < 4;
  if (!fits || (only_weight && operand.kind != kWeight) ||
      (operand.kind == kKeyCache && type.shape.rank() != 4) ||
      (operand.kind == kWeight && (type.shape.rank() > 3 || type.dtype == DType::kI32))) {
    refuse("operand {} is of the wrong kind for {}", index, name_of(instance.op));
  }
  if (operand.pitch != 0 && (!per_token || operand.pitch % int64_t{sizeof(float)} != 0)) {
    refuse("operand {} cannot have a pitch of {}", index, operand.pitch);
  }
  if (operand.pitch < 0 || operand.pitch >= kLongestPitch) {
    refuse("the pitch {} is outside 0 to {}", operand.pitch, kLongestPitch - 1);
  }
}

/// Kernels trust their operands.
void check_operands(const OpInstance& instance) {
  check_size(instance.output_type().shape);
  for (size_t index = 0; index < instance.operands.size(); ++index) {
    check_kind(instance, index);
  }
  if (const auto check_indices = record_of(instance.op).check_indices) {
    check_indices(instance);
  }
}

OpInstance parse(const SafetensorsFile& file) {
  const auto metadata = [&](const char* key) {
    return file.metadata.contains(key) ? file.metadata.at(key) : "";
  };
  if (metadata("format") != kFormat) {
    refuse("it holds no operands: its metadata's format is not \"{}\"", kFormat);
  }
  if (metadata("version") != kVersion) {
    refuse("it is of version \"{}\", and this program reads version {}",
           printable(metadata("version")), kVersion);
  }
  const JsonValue json = JsonValue::parse(metadata("problem"), "metadata \"problem\"");
  OpInstance instance{
      .op = read_op(json), .role = json["role"].text(), .random_inputs = json["random"].flag()};
  if (const std::optional<JsonValue> layer = json.find("layer")) {
    instance.layer = static_cast<int>(layer->integer());
  }
  std::vector<Operand>& operands = instance.operands;
  for (const JsonValue& operand : json["operands"].list()) {
    operands.push_back(read_operand(operand, tensor_name(operands.size()), file));
  }
  check_operands(instance);
  if (const std::optional<JsonValue> angles = json.find("angles")) {
    instance.angles = read_angles(*angles, instance);
  }
  return instance;
}

}  // namespace

std::string op_parameters(const Op& op) {
  Json object = Json::object();
  const auto field = [&](std::string_view key, const auto& value) {
    object[std::string(key)] = written(value);
  };
  std::visit([&](const auto& concrete) { for_each_stored_field(concrete, field); }, op);
  return json_line(object);
}

void write_instance(const OpInstance& instance, const std::filesystem::path& path,
                    ThreadPool& pool) {
  SafetensorsFile file;
  Json operands = Json::array();
  for (const Operand& operand : instance.operands) {
    const TensorType& type = operand.type();
    RawTensor& raw = file.tensors[tensor_name(operands.size())] = describe(type);
    raw.bytes = operand.read_all(pool).bytes();
    operands.push_back({{"kind", kind_names()[static_cast<size_t>(operand.kind)]},
                        {"type", name_of(type.dtype)},
                        {"shape", written(type.shape)},
                        {"pitch", operand.pitch}});
  }
  Json json;
  json.update(
      {{"op", name_of(instance.op)}, {"parameters", Json::parse(op_parameters(instance.op))}});
  json["role"] = instance.node().role;
  if (instance.layer != kNoLayer) {
    json["layer"] = instance.layer;
  }
  json.update({{"random", instance.random_inputs}, {"operands", operands}});
  if (const std::optional<Angles>& angles = instance.angles) {
    json["angles"] = {{"parameters", Json::parse(op_parameters(angles->table))},
                      {"positions", angles->positions},
                      {"divisors", angles->divisors}};
  }
  file.metadata = {{"format", kFormat}, {"version", kVersion}, {"problem", json_line(json)}};
  write_safetensors(path, file);
}

OpInstance read_instance(const std::filesystem::path& path) {
  const SafetensorsFile file = read_whole_safetensors(path);
  return with_context(path.string(), [&] { return parse(file); });
}

}  // namespace lockstep
