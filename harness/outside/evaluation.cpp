#include "harness/outside/evaluation.h"

#include <cmath>

#include "engine/base/strings.h"
#include "engine/formats/json.h"
#include "engine/formats/safetensors.h"
#include "engine/formats/stored_tensors.h"
#include "engine/models/forward.h"

namespace lockstep {
namespace {

std::vector<int64_t> find_rows(const std::vector<TraceRow>& rows,
                               std::span<const TraceRow> tokens) {
  std::map<std::pair<int32_t, int32_t>, int64_t> places;
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    places[{rows[row].sequence, rows[row].position}] = row;
  }
  std::vector<int64_t> found;
  for (const TraceRow& token : tokens) {
    const auto place = places.find({token.sequence, token.position});
    if (place != places.end() && rows[place->second] != token) {
      refuse("sequence {}, position {} holds token {}, and was given {}", token.sequence,
             token.position, rows[place->second].token, token.token);
    }
    found.push_back(place == places.end() ? -1 : place->second);
  }
  return found;
}

oracle::Array read_part(const std::string& name, const RawTensor& tensor) {
  if (tensor.dtype != "F32" || tensor.shape.size() < 2 || tensor.shape.size() > 3) {
    refuse("tensor {}: expected F32 with 2 or 3 axes, got {}", printable(name),
           printable(tensor.type_name()));
  }
  const std::vector<uint64_t> extents(tensor.shape.begin(), tensor.shape.end());
  return oracle::decode(checked_type(DType::kF32, extents), tensor.bytes);
}

NodeOperands read_node(const JsonValue& json, const SafetensorsFile& file) {
  NodeOperands node{.name = json["name"].text(), .op = json["op"].text()};
  if (const auto layer = json.find("layer"); layer && std::isfinite(layer->real())) {
    node.layer = static_cast<int>(layer->integer());
  }
  node.weight = json.find("weight") ? json["weight"].text() : "";
  node.expert = json.find("expert") ? json["expert"].integer() : 0;
  if (node.op.ends_with("_norm") || node.op == "softmax" || node.op == "attention") {
    node.parameter =
        static_cast<float>(json[node.op.ends_with("_norm") ? "epsilon" : "scale"].real());
  }
  const bool is_f16 = json.find("type") && json["type"].text() == "f16";
  for (const std::string part : {"x", "y", "keys", "values"}) {
    const auto tensor = file.tensors.find(fmt::format("{}/{}", node.name, part));
    if (tensor != file.tensors.end()) {
      oracle::Array& array = node.parts[part] = read_part(tensor->first, tensor->second);
      array.type.dtype = is_f16 && part.size() > 1 ? DType::kF16 : DType::kF32;
    } else if (part.size() == 1) {
      refuse("node {} has no {}", printable(node.name), part);
    }
  }
  return node;
}

}  // namespace

Operands read_operands(const std::filesystem::path& path) {
  SafetensorsFile file = read_whole_safetensors(path);
  if (file.metadata["format"] != "lockstep-operands" || file.metadata["version"] != "1") {
    refuse("the operands are not of the format lockstep-operands, version 1");
  }
  Operands operands;
  for (const JsonValue& json : JsonValue::parse(file.metadata["nodes"], "nodes").list()) {
    operands.push_back(read_node(json, file));
  }
  return operands;
}

std::span<const float> SeenNode::values(int64_t token) const {
  if (!node.values) {
    return {};
  }
  const int64_t width = node.row_shape.elements();
  return node.values->values<float>().subspan(rows[token] * width, width);
}

bool SeenNode::is_layer_output() const {
  return node.name == fmt::format("blk.{}.{}", node.layer, kLayerOutputRole);
}

bool SeenNode::is_logits() const {
  return node.name == kLogitsRole;
}

std::vector<SeenNode> line_up_nodes(Trace trace, std::span<const TraceRow> tokens) {
  const std::vector<int64_t> among_tokens = find_rows(trace.tokens, tokens);
  const std::vector<int64_t> among_outputs = find_rows(trace.outputs, tokens);
  std::vector<SeenNode> nodes;
  for (TracedNode& node : trace.nodes) {
    if (!node.digests.empty()) {
      const std::vector<int64_t>& rows = node.per_output ? among_outputs : among_tokens;
      nodes.push_back({std::move(node), rows});
    }
  }
  return nodes;
}

}  // namespace lockstep
