#include "harness/engines/process/operands.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "engine/base/digest.h"
#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/formats/json.h"
#include "engine/formats/safetensors.h"
#include "engine/formats/stored_tensors.h"
#include "harness/ops/inputs.h"
#include "harness/support/json.h"
#include "reference/oracle/truth.h"

namespace lockstep {
namespace {

using enum Operand::Kind;

/// One entry of the file.
struct Entry {
  JsonValue keys;
  ThreadPool& pool;
  std::string op;
  int64_t expert = 0;
  DType cache_type = DType::kF32;
  std::shared_ptr<const TensorSource> weight;
  std::map<std::string, Tensor> parts;

  float real(const char* key) const { return static_cast<float>(keys[key].real()); }
  float real(const char* key, float usual) const { return keys.find(key) ? real(key) : usual; }
  const Tensor& x() const { return parts.at("x"); }
  const Tensor& y() const { return parts.at("y"); }
};

/// A node that is well formed, and that we cannot check.
struct NoInstance : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void expect(bool holds) {
  if (!holds) {
    refuse("its shapes are not those of the op");
  }
}

const Tensor& cache_part(const Entry& entry, const char* name) {
  expect(entry.parts.contains(name) && entry.parts.at(name).shape().rank() == 3 &&
         entry.x().shape().rows() % entry.parts.at(name).shape()[0] == 0);
  return entry.parts.at(name);
}

Operand per_token(const Tensor& tensor, const Shape& shape) {
  return {kPerToken, Tensor::from_floats({DType::kF32, shape}, tensor.values<float>())};
}

/// Of an expert, with that expert's matrix alone.
OpInstance weight_matmul(const Entry& entry) {
  if (!entry.weight) {
    throw NoInstance("its weights could not be read");
  }
  const Shape& stored = entry.weight->type.shape;
  const Shape shape = stored.rank() == 1 ? Shape{1, stored.width()} : stored;
  const int64_t rows = entry.y().shape().width();
  expect(shape.rank() > 1 && entry.x().shape().rows() == 1 && entry.y().shape().rows() == 1 &&
         entry.x().shape().width() == shape.width() && rows == shape[shape.rank() - 2] &&
         entry.expert >= 0 && entry.expert < shape.rows() / rows);
  std::shared_ptr<const TensorSource> matrix = entry.weight;
  if (stored.rank() != 2) {
    const auto read_rows = [all = entry.weight, skipped = entry.expert * rows](
                               int64_t first, int64_t count, std::byte* destination) {
      all->read_rows(skipped + first, count, destination);
    };
    matrix = std::make_shared<TensorSource>(
        TensorSource{{matrix->type.dtype, {rows, shape.width()}}, read_rows});
  }
  return {Matmul{},
          {{.kind = kWeight, .source = matrix}, per_token(entry.x(), {1, shape.width()})}};
}

/// Queries by keys, or probabilities by values. Each head is a row, and its KV head is its expert.
OpInstance cache_matmul(const Entry& entry) {
  const bool of_values = entry.op == "values";
  const TensorView cells = cache_part(entry, of_values ? "values" : "keys").view();
  const Tensor matrices(of_values ? cells.transposed(1, 2) : cells);
  const Shape& shape = matrices.shape();
  const int64_t heads = entry.x().shape().rows();
  expect(entry.x().shape().width() == shape[2] && entry.y().shape().elements() == heads * shape[1]);
  Tensor routes(TensorType{DType::kF32, {heads, 2, 1}});
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t kv_head = head / (heads / shape[0]);
    routes.view().at<float>(head) = static_cast<float>(kv_head);
  }
  expect(shape.width() % info(entry.cache_type).block_size == 0);
  Tensor stored = Tensor::from_floats({entry.cache_type, shape}, matrices.values<float>());
  if (is_quantised(entry.cache_type) && stored.to_floats() != matrices.to_floats()) {
    throw NoInstance("its cache's blocks cannot be told from their values");
  }
  return {ExpertMatmul{},
          {{kShared, std::move(stored)},
           per_token(entry.x(), {heads, shape[2]}),
           {kPerToken, std::move(routes)}}};
}

/// [pages, kv_heads, page, head_dim] of [kv_heads, count, head_dim].
Tensor paged(const Tensor& cells, DType type) {
  const Shape& shape = cells.shape();
  Tensor cache(
      TensorType{DType::kF32, {ceil_div(shape[1], kPageSize), shape[0], kPageSize, shape[2]}});
  for (int64_t row = 0; row < shape.rows(); ++row) {
    const int64_t cell = row % shape[1];
    std::copy_n(&cells.values<float>()[row * shape[2]], shape[2],
                &cache.view().at<float>(cell / kPageSize, row / shape[1], cell % kPageSize));
  }
  return Tensor::from_floats({type, cache.shape()}, cache.values<float>());
}

OpInstance attention(const Entry& entry) {
  const Tensor& keys = cache_part(entry, "keys");
  const Tensor& values = cache_part(entry, "values");
  const Shape& x = entry.x().shape();
  const int64_t width = values.shape().width();
  expect(keys.shape() == Shape{values.shape()[0], values.shape()[1], x.width()} &&
         width <= x.width() && entry.y().shape().rows() == x.rows() &&
         entry.y().shape().width() == width);
  std::vector<int32_t> pages(ceil_div(keys.shape()[1], kPageSize));
  std::iota(pages.begin(), pages.end(), 0);
  const bool is_f16 = entry.cache_type == DType::kF16 &&
                      oracle::storage_of(values.values<float>()) == oracle::Precision::kF16;
  const DType type = is_f16 ? DType::kF16 : DType::kF32;
  OpInstance instance{
      .op = Attention{entry.real("scale")},
      .operands = {per_token(entry.x(), {1, x.rows(), x.width()}),
                   {kKeyCache, paged(keys, type)},
                   {kShared, paged(values, type)},
                   {kPerToken, indices({static_cast<int32_t>(keys.shape()[1] - 1)})},
                   {kPerToken, indices({0})},
                   {kShared, indices(pages, {1, std::ssize(pages)})}},
      .had_quantised_keys = is_quantised(entry.cache_type)};
  if (const auto sinks = entry.parts.find("sinks"); sinks != entry.parts.end()) {
    expect(sinks->second.shape().elements() == x.rows());
    instance.operands.push_back({kShared, per_token(sinks->second, {x.rows()}).tensor});
  }
  return instance;
}

Operand rows_of(const Tensor& tensor) {
  return per_token(tensor, {tensor.shape().rows(), tensor.shape().width()});
}

/// An operand that the engine has computed on the way, and does not show.
Tensor by_oracle(const Op& op, const std::vector<Tensor>& inputs, ThreadPool& pool) {
  std::vector<oracle::Array> arrays;
  arrays.reserve(inputs.size());
  oracle::Request request{.pool = &pool};
  for (const Tensor& input : inputs) {
    request.inputs.push_back(&arrays.emplace_back(oracle::decode(input.type(), input.bytes())));
  }
  const oracle::Array result = oracle::evaluate(op, request).result;
  return Tensor::from_floats(result.type,
                             std::vector<float>(result.values.begin(), result.values.end()));
}

OpInstance rope(const Entry& entry) {
  const Shape& x = entry.x().shape();
  const auto position = static_cast<int32_t>(entry.keys["position"].integer());
  const RopeTable table{
      .pairs = entry.keys.find("pairs") ? entry.keys["pairs"].integer() : x.width() / 2,
      .base = entry.real("base"),
      .stretch = entry.real("stretch", 1),
      .ramp_start = entry.real("ramp_start", -1),
      .ramp_end = entry.real("ramp_end", 0),
      .magnitude = entry.real("magnitude", 1)};
  expect(position >= 0 && 2 * table.pairs <= x.width());
  std::vector<Tensor> inputs = {indices({position})};
  table.infer(inputs[0].type());
  if (const auto divisors = entry.parts.find("divisors"); divisors != entry.parts.end()) {
    expect(divisors->second.shape().elements() == table.pairs);
    inputs.push_back(per_token(divisors->second, {table.pairs}).tensor);
  }
  constexpr std::array<std::string_view, 2> kStyles = {"adjacent", "half_split"};
  return {.op = Rope{static_cast<RopeStyle>(read_name(entry.keys["style"], kStyles))},
          .operands = {per_token(entry.x(), {1, x.rows(), x.width()}),
                       {kPerToken, by_oracle(table, inputs, entry.pool)}},
          .angles = Angles{
              table, {position}, inputs.size() > 1 ? inputs[1].to_floats() : std::vector<float>{}}};
}

/// x with `other`, which may be one row or one column; for a gate, x after its activation.
OpInstance with_other(const Entry& entry) {
  const Shape& x = entry.x().shape();
  expect(entry.parts.contains("other"));
  const Tensor& other = entry.parts.at("other");
  const Shape& shape = other.shape();
  expect((shape.rows() == x.rows() || shape.rows() == 1) &&
         (shape.width() == x.width() || shape.width() == 1));
  Operand first = rows_of(entry.x());
  if (entry.op.ends_with("glu")) {
    first.tensor =
        by_oracle(entry.op == "swiglu" ? Op(Silu{}) : Op(Gelu{}), {first.tensor}, entry.pool);
  }
  Operand second = rows_of(other);
  const bool is_shared = entry.keys.find("shared") && entry.keys["shared"].flag();
  second.kind = shape.rows() == x.rows() && (!is_shared || shape.rows() != 1) ? kPerToken : kShared;
  return {entry.op == "add" ? Op(Add{}) : Op(Mul{}), {std::move(first), std::move(second)}};
}

/// We have no such op, so it is x times a factor for each row.
OpInstance l2_norm(const Entry& entry) {
  const Shape& shape = entry.x().shape();
  std::vector<float> factors;
  for (int64_t row = 0; row < shape.rows(); ++row) {
    double squares = 0;
    for (const float value :
         entry.x().values<float>().subspan(row * shape.width(), shape.width())) {
      squares += value * value;
    }
    factors.push_back(1 / std::max(std::sqrt(static_cast<float>(squares)), entry.real("epsilon")));
  }
  return {Mul{},
          {rows_of(entry.x()),
           {kPerToken, Tensor::from_floats({DType::kF32, {shape.rows(), 1}}, factors)}}};
}

/// Some consecutive tokens of one sequence. At position 0 the oracle starts from zeros, and so
/// finds a state that is stale.
OpInstance recurrent(const Entry& entry) {
  const auto part = [&](const char* name) -> const Tensor& {
    expect(entry.parts.contains(name));
    return entry.parts.at(name);
  };
  const Shape& state = part("state").shape();
  OpInstance instance{CausalConv{}};
  Shape states = {1};
  for (int axis = 0; axis < state.rank(); ++axis) {
    states.push_back(state[axis]);
  }
  instance.operands = {{kShared, per_token(part("state"), states).tensor}, {kPerToken, entry.x()}};
  if (entry.op == CausalConv::kName) {
    if (part("taps").shape().width() > CausalConv::kMaxTaps) {
      throw NoInstance("the oracle takes fewer taps");
    }
    instance.operands.push_back({kWeight, part("taps")});
  } else {
    if (entry.x().shape().width() > GatedDeltaNet::kMaxKeyDim) {
      throw NoInstance("the oracle takes narrower keys");
    }
    instance.op = GatedDeltaNet{entry.real("scale")};
    for (const char* name : {"keys", "values", "log_decays", "betas"}) {
      instance.operands.push_back({kPerToken, part(name)});
    }
  }
  const int64_t first = entry.keys["position"].integer();
  std::vector<int32_t> positions(entry.x().shape()[0]);
  expect(first >= 0 && first < INT32_MAX - std::ssize(positions));
  std::iota(positions.begin(), positions.end(), static_cast<int32_t>(first));
  instance.operands.push_back({kPerToken, indices(positions)});
  instance.operands.push_back({kPerToken, indices(std::vector<int32_t>(positions.size()))});
  expect(instance.output_type() == entry.y().type());
  return instance;
}

/// Rewrites `y`, the chosen experts in any order, as our own op has them. Of equal scores the
/// engine may choose any, so a chosen one is raised by an ulp.
OpInstance route(Entry& entry) {
  std::vector<float> scores = entry.x().to_floats();
  std::vector<float> routes = entry.y().to_floats();
  const int64_t chosen = std::ssize(routes);
  expect(chosen <= std::ssize(scores) && std::ranges::all_of(routes, [&](float expert) {
           return expert >= 0 && expert < static_cast<float>(scores.size());
         }));
  std::ranges::sort(routes);
  for (int64_t slot = 0; slot < chosen; ++slot) {
    float& score = scores[static_cast<size_t>(routes[slot])];
    routes.push_back(score = std::nextafter(score, HUGE_VALF));
  }
  entry.parts["y"] = Tensor::from_floats({DType::kF32, {2, chosen}}, routes);
  return {Route{chosen, false},
          {{kPerToken, Tensor::from_floats({DType::kF32, {1, std::ssize(scores)}}, scores)}}};
}

/// An op whose output has the shape of x.
OpInstance same_shape(const Entry& entry) {
  const std::string& op = entry.op;
  const auto on_rows = [&](const Op& concrete) {
    expect(entry.x().shape() == entry.y().shape());
    return OpInstance{concrete, {rows_of(entry.x())}};
  };
  if (op == "rms_norm" || op == "layer_norm") {
    const float epsilon = entry.real("epsilon");
    return on_rows(op == "rms_norm" ? Op(RmsNorm{epsilon}) : Op(LayerNorm{epsilon}));
  }
  if (op == "l2_norm") {
    expect(entry.x().shape() == entry.y().shape());
    return l2_norm(entry);
  }
  if (op == "softmax") {
    return on_rows(Softmax{entry.real("scale")});
  }
  for (const Op& activation :
       {Op(Silu{}), Op(Gelu{}), Op(GeluErf{}), Op(Sigmoid{}), Op(Softplus{})}) {
    if (op == name_of(activation)) {
      return on_rows(activation);
    }
  }
  if (op == "scale") {
    return on_rows(Scale{entry.real("scale")});
  }
  if (op == "clamped_swiglu") {
    OpInstance instance = on_rows(ClampedSwiglu{entry.real("alpha"), entry.real("limit")});
    expect(entry.parts.contains("other") && entry.parts.at("other").shape() == entry.x().shape());
    instance.operands.push_back(rows_of(entry.parts.at("other")));
    return instance;
  }
  if (op != "rope" && op != "add" && op != "mul" && op != "swiglu" && op != "geglu") {
    throw NoInstance("the oracle does not know its op");
  }
  expect(entry.x().shape() == entry.y().shape());
  return op == "rope" ? rope(entry) : with_other(entry);
}

/// Throws an InputError for an entry that breaks the protocol.
OpInstance instance_of(Entry& entry) {
  if (entry.op == "matmul" || entry.op == "expert_matmul") {
    return weight_matmul(entry);
  }
  if (entry.op == "scores" || entry.op == "values") {
    return cache_matmul(entry);
  }
  if (entry.op == CausalConv::kName || entry.op == GatedDeltaNet::kName) {
    return recurrent(entry);
  }
  if (entry.op == "route") {
    return route(entry);
  }
  return entry.op == "attention" ? attention(entry) : same_shape(entry);
}

Tensor read_part(const std::string& name, const RawTensor& raw) {
  if (raw.dtype != "F32" || raw.shape.size() < 2 || raw.shape.size() > 3) {
    refuse("tensor {}: expected F32 with 2 or 3 axes, got {}", printable(name),
           printable(raw.type_name()));
  }
  Tensor tensor(
      checked_type(DType::kF32, std::vector<uint64_t>(raw.shape.begin(), raw.shape.end())));
  std::ranges::copy(raw.bytes, tensor.data());
  return tensor;
}

Entry read_entry(const JsonValue& json, const SafetensorsFile& file, const WeightLookup& weights,
                 ThreadPool& pool) {
  Entry entry{.keys = json,
              .pool = pool,
              .op = json["op"].text(),
              .expert = json.find("expert") ? json["expert"].integer() : 0,
              .weight = json.find("weight") ? weights(json["weight"].text()) : nullptr};
  for (const DTypeInfo& type : all_dtypes()) {
    if (json.find("type") && json["type"].text() == type.name && type.encode != nullptr) {
      entry.cache_type = type.dtype;
    }
  }
  const std::string name = json["name"].text();
  for (const std::string part : {"x", "y", "keys", "values", "other", "divisors", "sinks", "state",
                                 "taps", "log_decays", "betas"}) {
    if (const auto found = file.tensors.find(fmt::format("{}/{}", name, part));
        found != file.tensors.end()) {
      entry.parts[part] = read_part(found->first, found->second);
    } else if (part.size() == 1) {
      refuse("node {} has no {}", printable(name), part);
    }
  }
  return entry;
}

CapturedNode read_node(const JsonValue& json, const SafetensorsFile& file,
                       const WeightLookup& weights, ThreadPool& pool) {
  Entry entry = read_entry(json, file, weights, pool);
  CapturedNode node{.location = {json["name"].text(), entry.op},
                    .result = {entry.y()},
                    .output_type = entry.y().type().to_string()};
  if (const auto layer = json.find("layer"); layer && std::isfinite(layer->real())) {
    node.location.layer = static_cast<int>(layer->integer());
  }
  try {
    node.instance = std::make_shared<OpInstance>(
        with_context("node " + printable(node.location.node), [&] { return instance_of(entry); }));
    const int64_t rows = node.instance->rows();
    node.result.values = per_token(entry.y(), {rows, entry.y().shape().elements() / rows}).tensor;
  } catch (const NoInstance& error) {
    node.why_no_instance = error.what();
  }
  if (entry.weight && entry.op == "expert_matmul") {
    node.mixture = {entry.weight->type.shape[0], json.find("chosen") ? json["chosen"].integer() : 1,
                    json.find("own_inputs") && json["own_inputs"].flag()};
  }
  if (entry.weight) {
    node.input_types.push_back(entry.weight->type.to_string());
  }
  Digest inputs;
  entry.parts.erase("y");
  for (auto& [name, part] : entry.parts) {
    const bool is_cache = entry.op != GatedDeltaNet::kName && (name == "keys" || name == "values");
    const TensorType type{is_cache ? entry.cache_type : DType::kF32, part.shape()};
    node.input_types.push_back(type.to_string());
    inputs.add(name).add(part.shape().to_string()).add_values(std::span(part.bytes()));
    if (is_cache && part.shape().rank() == 3) {
      node.cells[name == "keys" ? 0 : 1] = std::move(part);
    }
  }
  node.inputs_digest = inputs.hex();
  return node;
}

}  // namespace

std::vector<CapturedNode> read_operands(const std::filesystem::path& path,
                                        const WeightLookup& weights, ThreadPool& pool) {
  SafetensorsFile file = read_whole_safetensors(path);
  if (file.metadata["format"] != "lockstep-operands" || file.metadata["version"] != "1") {
    refuse("the operands are not of the format lockstep-operands, version 1");
  }
  std::vector<CapturedNode> nodes;
  for (const JsonValue& json : JsonValue::parse(file.metadata["nodes"], "nodes").list()) {
    nodes.push_back(read_node(json, file, weights, pool));
  }
  return nodes;
}

}  // namespace lockstep
