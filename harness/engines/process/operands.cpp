#include "harness/engines/process/operands.h"

#include <cmath>
#include <numeric>

#include "engine/base/digest.h"
#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "engine/formats/json.h"
#include "engine/formats/safetensors.h"
#include "engine/formats/stored_tensors.h"
#include "harness/ops/inputs.h"

namespace lockstep {
namespace {

using enum Operand::Kind;

/// One entry of the file.
struct Entry {
  std::string op;
  float parameter = 0;  ///< Epsilon, or the scale.
  int64_t expert = 0;
  DType cache_type = DType::kF32;
  std::shared_ptr<const TensorSource> weight;
  std::map<std::string, Tensor> parts;

  const Tensor& x() const { return parts.at("x"); }
  const Tensor& y() const { return parts.at("y"); }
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
    refuse("its weights could not be read");
  }
  const Shape& shape = entry.weight->type.shape;
  const int64_t rows = entry.y().shape().width();
  expect(shape.rank() > 1 && entry.x().shape().rows() == 1 && entry.y().shape().rows() == 1 &&
         entry.x().shape().width() == shape.width() && rows == shape[shape.rank() - 2] &&
         entry.expert >= 0 && entry.expert < shape.rows() / rows);
  std::shared_ptr<const TensorSource> matrix = entry.weight;
  if (shape.rank() > 2) {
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
  return {ExpertMatmul{},
          {{kShared, Tensor::from_floats({entry.cache_type, shape}, matrices.values<float>())},
           per_token(entry.x(), {heads, shape[2]}),
           {kPerToken, std::move(routes)}}};
}

/// [pages, kv_heads, page, head_dim] of [kv_heads, count, head_dim].
Tensor paged(const Tensor& cells) {
  const Shape& shape = cells.shape();
  Tensor cache(
      TensorType{DType::kF32, {ceil_div(shape[1], kPageSize), shape[0], kPageSize, shape[2]}});
  for (int64_t row = 0; row < shape.rows(); ++row) {
    const int64_t cell = row % shape[1];
    std::copy_n(&cells.values<float>()[row * shape[2]], shape[2],
                &cache.view().at<float>(cell / kPageSize, row / shape[1], cell % kPageSize));
  }
  return cache;
}

OpInstance attention(const Entry& entry) {
  const Tensor& keys = cache_part(entry, "keys");
  const Tensor& values = cache_part(entry, "values");
  const Shape& x = entry.x().shape();
  expect(keys.shape() == values.shape() && keys.shape().width() == x.width() &&
         x == entry.y().shape());
  std::vector<int32_t> pages(ceil_div(keys.shape()[1], kPageSize));
  std::iota(pages.begin(), pages.end(), 0);
  return {Attention{entry.parameter},
          {per_token(entry.x(), {1, x.rows(), x.width()}),
           {kKeyCache, paged(keys)},
           {kShared, paged(values)},
           {kPerToken, indices({static_cast<int32_t>(keys.shape()[1] - 1)})},
           {kPerToken, indices({0})},
           {kShared, indices(pages, {1, std::ssize(pages)})}}};
}

/// Throws an InputError that says why there is none.
OpInstance instance_of(const Entry& entry) {
  if (entry.op == "matmul" || entry.op == "expert_matmul") {
    return weight_matmul(entry);
  }
  if (entry.op == "scores" || entry.op == "values") {
    return cache_matmul(entry);
  }
  if (entry.op == "attention") {
    return attention(entry);
  }
  const std::map<std::string, Op> row_ops = {{"rms_norm", RmsNorm{entry.parameter}},
                                             {"layer_norm", LayerNorm{entry.parameter}},
                                             {"softmax", Softmax{entry.parameter}}};
  if (!row_ops.contains(entry.op)) {
    refuse("the oracle does not know its op");
  }
  const Shape& x = entry.x().shape();
  expect(x == entry.y().shape());
  return {row_ops.at(entry.op), {per_token(entry.x(), {x.rows(), x.width()})}};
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

Entry read_entry(const JsonValue& json, const SafetensorsFile& file, const WeightLookup& weights) {
  Entry entry{.op = json["op"].text(),
              .expert = json.find("expert") ? json["expert"].integer() : 0,
              .weight = json.find("weight") ? weights(json["weight"].text()) : nullptr};
  if (entry.op.ends_with("_norm") || entry.op == "softmax" || entry.op == "attention") {
    entry.parameter =
        static_cast<float>(json[entry.op.ends_with("_norm") ? "epsilon" : "scale"].real());
  }
  if (json.find("type") && json["type"].text() == "f16") {
    entry.cache_type = DType::kF16;
  }
  const std::string name = json["name"].text();
  for (const std::string part : {"x", "y", "keys", "values"}) {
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
                       const WeightLookup& weights) {
  Entry entry = read_entry(json, file, weights);
  CapturedNode node{.location = {json["name"].text(), entry.op},
                    .result = {entry.y()},
                    .output_type = entry.y().type().to_string()};
  if (const auto layer = json.find("layer"); layer && std::isfinite(layer->real())) {
    node.location.layer = static_cast<int>(layer->integer());
  }
  try {
    node.instance = std::make_shared<OpInstance>(instance_of(entry));
    const int64_t rows = node.instance->rows();
    node.result.values = per_token(entry.y(), {rows, entry.y().shape().elements() / rows}).tensor;
  } catch (const InputError& error) {
    node.why_no_instance = error.what();
  }
  if (entry.weight) {
    node.input_types.push_back(entry.weight->type.to_string());
  }
  Digest inputs;
  entry.parts.erase("y");
  for (auto& [name, part] : entry.parts) {
    const TensorType type{name == "x" ? DType::kF32 : entry.cache_type, part.shape()};
    node.input_types.push_back(type.to_string());
    inputs.add(name).add(part.shape().to_string()).add_values(std::span(part.bytes()));
    if (name != "x" && part.shape().rank() == 3) {
      node.cells[name == "keys" ? 0 : 1] = std::move(part);
    }
  }
  node.inputs_digest = inputs.hex();
  return node;
}

}  // namespace

std::vector<CapturedNode> read_operands(const std::filesystem::path& path,
                                        const WeightLookup& weights) {
  SafetensorsFile file = read_whole_safetensors(path);
  if (file.metadata["format"] != "lockstep-operands" || file.metadata["version"] != "1") {
    refuse("the operands are not of the format lockstep-operands, version 1");
  }
  std::vector<CapturedNode> nodes;
  for (const JsonValue& json : JsonValue::parse(file.metadata["nodes"], "nodes").list()) {
    nodes.push_back(read_node(json, file, weights));
  }
  return nodes;
}

}  // namespace lockstep
