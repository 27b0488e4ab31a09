#include "harness/trace/trace_file.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "engine/base/strings.h"
#include "engine/formats/safetensors.h"
#include "engine/formats/stored_tensors.h"
#include "engine/math/row_digest.h"
#include "harness/support/json.h"

namespace lockstep {
namespace {

using Texts = std::map<std::string, std::string>;
using Tensors = std::map<std::string, RawTensor>;

constexpr std::string_view kFormat = "lockstep-trace";
constexpr int64_t kVersion = 1;

/// A list of rows is stored as one tensor for each of these.
struct Column {
  const char* suffix;
  int32_t TraceRow::*member;
};

constexpr std::array<Column, 3> kColumns = {{{"/sequence", &TraceRow::sequence},
                                             {"/position", &TraceRow::position},
                                             {"/id", &TraceRow::token}}};

std::string place_of(const TraceRow& row) {
  return fmt::format("sequence {}, position {}", row.sequence, row.position);
}

/// The token at each sequence and position.
std::map<std::pair<int32_t, int32_t>, int32_t> distinct_rows(const std::vector<TraceRow>& rows,
                                                             std::string_view list) {
  std::map<std::pair<int32_t, int32_t>, int32_t> tokens;
  for (const TraceRow& row : rows) {
    if (!tokens.emplace(std::pair(row.sequence, row.position), row.token).second) {
      refuse("{}: {} appears twice", list, place_of(row));
    }
  }
  return tokens;
}

/// Each row and each node must have one name, by which another trace finds it.
void check_names(const Trace& trace) {
  const auto tokens = distinct_rows(trace.tokens, "tokens");
  distinct_rows(trace.outputs, "outputs");
  for (const TraceRow& row : trace.outputs) {
    const auto found = tokens.find({row.sequence, row.position});
    if (found == tokens.end() || found->second != row.token) {
      refuse("outputs: token {} at {} is not among the tokens", row.token, place_of(row));
    }
  }
  std::set<std::string_view> names;
  for (const TracedNode& node : trace.nodes) {
    if (!names.insert(node.name).second) {
      refuse("node {} appears twice", printable(node.name));
    }
  }
}

std::vector<int64_t> extents_of(const Shape& shape) {
  std::vector<int64_t> extents(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    extents[axis] = shape[axis];
  }
  return extents;
}

Json node_json(const TracedNode& node) {
  std::vector<Json> kernels;
  kernels.reserve(node.kernels.uses.size());
  for (const KernelLog::Use& use : node.kernels.uses) {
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

std::vector<KernelLog::Use> parse_kernels(const JsonValue& json, int64_t rows) {
  std::vector<KernelLog::Use> kernels;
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
    node.kernels.uses = parse_kernels(*kernels, std::ssize(trace.rows_of(node)));
  }
  return node;
}

template <typename Element>
RawTensor raw_vector(const char* dtype, const std::vector<Element>& elements) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(elements));
  return {dtype, {std::ssize(elements)}, {bytes.begin(), bytes.end()}};
}

void put_rows(Tensors& tensors, const std::string& list, const std::vector<TraceRow>& rows) {
  for (const Column& column : kColumns) {
    std::vector<int32_t> numbers(rows.size());
    std::ranges::transform(rows, numbers.begin(), column.member);
    tensors[list + column.suffix] = raw_vector("I32", numbers);
  }
}

void put_numbers(Tensors& tensors, const TracedNode& node, int64_t rows) {
  if (node.digests.empty()) {
    return;
  }
  LOCKSTEP_ASSERT(std::ssize(node.digests) == rows);
  tensors["digests/" + node.name] = raw_vector("U64", node.digests);
  if (!node.values.empty()) {
    LOCKSTEP_ASSERT(std::ssize(node.values) == rows * node.row_shape.elements());
    RawTensor& values = tensors["values/" + node.name] = raw_vector("F32", node.values);
    values.shape = extents_of(node.row_shape);
    values.shape.insert(values.shape.begin(), rows);
  }
}

const std::string& required(const Texts& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) {
    refuse("\"{}\" is missing from its metadata", key);
  }
  return found->second;
}

void check_format(const Texts& metadata) {
  if (!metadata.contains("format") || metadata.at("format") != kFormat) {
    refuse(R"(a safetensors file, but not a trace: its metadata lacks "format": "{}")", kFormat);
  }
  const std::string& version = required(metadata, "version");
  const int64_t number = parse_integer(version).value_or(0);
  if (number > kVersion) {
    refuse("a trace of version {}, and this Lockstep reads version {} (upgrade it)", number,
           kVersion);
  }
  if (number != kVersion) {
    refuse(R"(version: expected "{}", got "{}")", kVersion, printable(version));
  }
}

/// Removes a tensor from the file's, so that its memory goes early and strays are left over.
std::optional<RawTensor> take(Tensors& tensors, const std::string& name) {
  Tensors::node_type entry = tensors.extract(name);
  return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
}

[[noreturn]] void refuse_type(const std::string& name, const RawTensor& tensor,
                              const std::string& expected) {
  refuse("tensor {}: expected {}, got {}", printable(name), expected,
         printable(tensor.type_name()));
}

/// `length` is nothing if any will do.
template <typename Element>
std::vector<Element> take_vector(Tensors& tensors, const std::string& name, const char* dtype,
                                 std::optional<int64_t> length) {
  const std::optional<RawTensor> tensor = take(tensors, name);
  if (!tensor) {
    refuse("tensor {} is missing", printable(name));
  }
  if (tensor->dtype != dtype || tensor->shape.size() != 1 ||
      (length && tensor->shape[0] != *length)) {
    refuse_type(name, *tensor,
                fmt::format("{}[{}]", dtype, length ? std::to_string(*length) : "rows"));
  }
  std::vector<Element> elements(tensor->shape[0]);
  std::ranges::copy(tensor->bytes, std::as_writable_bytes(std::span(elements)).begin());
  return elements;
}

std::vector<TraceRow> take_rows(Tensors& tensors, const std::string& list) {
  std::vector<TraceRow> rows;
  std::optional<int64_t> length;
  for (const Column& column : kColumns) {
    const std::string name = list + column.suffix;
    const std::vector<int32_t> numbers = take_vector<int32_t>(tensors, name, "I32", length);
    length = std::ssize(numbers);
    rows.resize(numbers.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      if (numbers[row] < 0) {
        refuse("tensor {}: row {} holds {}, which is negative", name, row, numbers[row]);
      }
      rows[row].*column.member = numbers[row];
    }
  }
  return rows;
}

/// Settles the node's shape too, if its description left that out.
void take_values(Tensors& tensors, TracedNode& node, int64_t rows) {
  const std::string name = "values/" + node.name;
  const std::optional<RawTensor> raw = take(tensors, name);
  if (!raw) {
    return;
  }
  const size_t rank = raw->shape.size();
  if (raw->dtype != "F32" || rank < 2 || rank > kMaxRank || raw->shape[0] != rows) {
    refuse_type(name, *raw, fmt::format("F32[{}, ...] with 2 to {} axes", rows, kMaxRank));
  }
  const std::vector<uint64_t> extents(raw->shape.begin() + 1, raw->shape.end());
  const Shape row_shape = with_context("tensor " + printable(name),
                                       [&] { return checked_type(DType::kF32, extents).shape; });
  if (node.row_shape.rank() > 0 && node.row_shape != row_shape) {
    refuse_type(name, *raw, fmt::format("rows of the node's shape {}", node.row_shape.to_string()));
  }
  node.row_shape = row_shape;
  node.values.resize(rows * row_shape.elements());
  std::ranges::copy(raw->bytes, std::as_writable_bytes(std::span(node.values)).begin());
}

void take_numbers(Tensors& tensors, TracedNode& node, const std::vector<TraceRow>& rows) {
  const std::string name = "digests/" + node.name;
  const bool has_digests = tensors.contains(name);
  if (has_digests) {
    node.digests = take_vector<uint64_t>(tensors, name, "U64", std::ssize(rows));
  }
  take_values(tensors, node, std::ssize(rows));
  if (node.values.empty()) {
    return;
  }
  for (size_t row = 0; row < rows.size(); ++row) {
    const uint64_t digest = math::row_digest(node.row(static_cast<int64_t>(row)));
    if (!has_digests) {
      node.digests.push_back(digest);
    } else if (node.digests[row] != digest) {
      refuse("node {}: the digest at {} is not that of its values", printable(node.name),
             place_of(rows[row]));
    }
  }
}

Trace parse_trace(SafetensorsFile file) {
  Trace trace;
  if (file.metadata.contains("facts")) {
    read_value(JsonValue::parse(file.metadata.at("facts"), "facts"), trace.facts);
  }
  trace.tokens = take_rows(file.tensors, "tokens");
  const bool lists_outputs = std::ranges::any_of(kColumns, [&](const Column& column) {
    return file.tensors.contains(std::string("outputs") + column.suffix);
  });
  if (lists_outputs) {
    trace.outputs = take_rows(file.tensors, "outputs");
  }
  for (const JsonValue& json : JsonValue::parse(required(file.metadata, "nodes"), "nodes").list()) {
    trace.nodes.push_back(parse_node(json, trace));
  }
  check_names(trace);
  for (TracedNode& node : trace.nodes) {
    if (node.per_output && !lists_outputs) {
      refuse("node {} has a row for each output, but the file lists none", printable(node.name));
    }
    take_numbers(file.tensors, node, trace.rows_of(node));
  }
  // A misspelt name would otherwise leave its node absent, and so never different.
  if (!file.tensors.empty()) {
    refuse("tensor {} is not the digests or values of a listed node",
           printable(file.tensors.begin()->first));
  }
  return trace;
}

}  // namespace

void write_trace(const Trace& trace, const std::filesystem::path& path) {
  with_context(path.string(), [&] { check_names(trace); });
  std::vector<Json> nodes(trace.nodes.size());
  std::ranges::transform(trace.nodes, nodes.begin(), node_json);
  SafetensorsFile file;
  file.metadata = {{"format", std::string(kFormat)},
                   {"version", std::to_string(kVersion)},
                   {"facts", json_line(trace.facts)},
                   {"nodes", json_line(nodes)}};
  put_rows(file.tensors, "tokens", trace.tokens);
  put_rows(file.tensors, "outputs", trace.outputs);
  for (const TracedNode& node : trace.nodes) {
    put_numbers(file.tensors, node, std::ssize(trace.rows_of(node)));
  }
  write_safetensors(path, file);
}

Trace read_trace(const std::filesystem::path& path) {
  // The header first: a model that was named by mistake may not fit in memory.
  const Texts metadata = read_safetensors_metadata(path);
  with_context(path.string(), [&] { check_format(metadata); });
  SafetensorsFile file = read_whole_safetensors(path);
  return with_context(path.string(), [&] { return parse_trace(std::move(file)); });
}

}  // namespace lockstep
