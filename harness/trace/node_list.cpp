#include "harness/trace/node_list.h"

#include <cmath>
#include <limits>

#include "engine/formats/stored_tensors.h"
#include "harness/support/json.h"

namespace lockstep {
namespace {

Json node_json(const TracedNode& node) {
  std::vector<Json> kernels;
  kernels.reserve(node.kernels.size());
  for (const TracedNode::KernelUse& use : node.kernels) {
    kernels.push_back({{"name", use.name}, {"first_row", use.first_row}});
  }
  return {{"name", node.name},
          {"op", node.op},
          {"layer", or_null(node.layer != kNoLayer, node.layer)},
          {"rows", node.per_output ? "outputs" : "tokens"},
          {"shape", extents_of(node.row_shape)},
          {"kernels", kernels}};
}

int64_t integer_between(const JsonValue& json, int64_t smallest, int64_t largest) {
  const int64_t number = json.integer();
  if (number < smallest || number > largest) {
    json.refuse_as(fmt::format("an integer from {} to {}", smallest, largest));
  }
  return number;
}

int parse_layer(const JsonValue& json) {
  const bool is_null = std::isinf(json.real());
  return is_null ? kNoLayer
                 : static_cast<int>(integer_between(json, 0, std::numeric_limits<int>::max()));
}

Shape parse_shape(const JsonValue& json) {
  std::vector<uint64_t> extents;
  for (const JsonValue& extent : json.list()) {
    extents.push_back(integer_between(extent, 1, std::numeric_limits<int32_t>::max()));
  }
  // The rows themselves take one axis of the values.
  if (extents.size() >= kMaxRank) {
    json.refuse_as(fmt::format("at most {} axes", kMaxRank - 1));
  }
  if (extents.empty()) {
    return {};
  }
  return json.blame([&] { return checked_type(DType::kF32, extents).shape; });
}

std::vector<TracedNode::KernelUse> parse_kernels(const JsonValue& json, int64_t rows) {
  std::vector<TracedNode::KernelUse> kernels;
  int64_t first_row = 0;
  for (const JsonValue& use : json.list()) {
    use.allow_only({"name", "first_row"});
    first_row = integer_between(use["first_row"], first_row, rows);
    kernels.push_back({first_row, use["name"].text()});
  }
  return kernels;
}

TracedNode parse_node(const JsonValue& json, const Trace& trace) {
  json.allow_only({"name", "op", "layer", "rows", "shape", "kernels"});
  TracedNode node;
  node.name = json["name"].text();
  if (node.name.empty()) {
    json["name"].refuse_as("a name");
  }
  const std::string rows = json["rows"].text();
  if (rows != "tokens" && rows != "outputs") {
    json["rows"].refuse_as(R"("tokens" or "outputs")");
  }
  node.per_output = rows == "outputs";
  if (const std::optional<JsonValue> op = json.find("op")) {
    node.op = op->text();
  }
  if (const std::optional<JsonValue> layer = json.find("layer")) {
    node.layer = parse_layer(*layer);
  }
  if (const std::optional<JsonValue> shape = json.find("shape")) {
    node.row_shape = parse_shape(*shape);
  }
  if (const std::optional<JsonValue> kernels = json.find("kernels")) {
    node.kernels = parse_kernels(*kernels, std::ssize(trace.rows_of(node)));
  }
  return node;
}

}  // namespace

std::string node_list_json(const std::vector<TracedNode>& nodes) {
  std::vector<Json> objects;
  objects.reserve(nodes.size());
  for (const TracedNode& node : nodes) {
    objects.push_back(node_json(node));
  }
  return json_line(objects);
}

std::vector<TracedNode> parse_node_list(const std::string& text, const Trace& rows) {
  std::vector<TracedNode> nodes;
  for (const JsonValue& json : JsonValue::parse(text, "nodes").list()) {
    nodes.push_back(parse_node(json, rows));
  }
  return nodes;
}

std::vector<int64_t> extents_of(const Shape& shape) {
  std::vector<int64_t> extents(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    extents[axis] = shape[axis];
  }
  return extents;
}

}  // namespace lockstep
