#include "harness/engines/native/observers.h"

#include <algorithm>

#include "engine/base/portable.h"
#include "engine/runtime/transfer.h"
#include "harness/engines/op_groups.h"
#include "harness/engines/script_graph.h"
#include "harness/ops/record.h"
#include "harness/support/process.h"

namespace lockstep {
namespace {

using enum Operand::Kind;

TracedNode blank_node(const Graph& graph, const Node& node) {
  TracedNode traced{.name = node.name(),
                    .op = std::string(name_of(node.op)),
                    .layer = node.layer,
                    .per_output = graph.rows_of(node) == kOutputs};
  const std::optional<StateWrite>& write = record_of(node.op).state_write;
  const Shape& shape = graph.value(write ? node.inputs[write->rows] : node.output).type.shape;
  for (int axis = 1; axis < shape.rank(); ++axis) {
    traced.row_shape.push_back(shape[axis]);
  }
  return traced;
}

/// In a backward pass, a node's rows may be the evaluation's sequences or a weight's rows.
std::vector<TraceRow> own_rows(int64_t extent, const Trace& trace) {
  std::vector<TraceRow> rows;
  rows.reserve(max64(extent, 0));
  for (int32_t row = 0; row < extent; ++row) {
    rows.push_back({TraceRow::kAll, row});
  }
  if (extent == kSequences) {
    for (int32_t row = trace.tokens.front().sequence; row <= trace.tokens.back().sequence; ++row) {
      rows.push_back({row, TraceRow::kAll});
    }
  }
  return rows;
}

/// An empty list of rows stands for all.
Tensor download_rows(const TensorView& view, std::span<const int64_t> rows, Stream& stream) {
  if (rows.empty()) {
    return download(view, stream);
  }
  Tensor chosen(view.slice(0, 0, std::ssize(rows)).type());
  for (int64_t index = 0; index < std::ssize(rows); ++index) {
    copy_elements(download(view.slice(0, rows[index], 1), stream).view(),
                  chosen.view().slice(0, index, 1));
  }
  return chosen;
}

}  // namespace

WatchedNodes::WatchedNodes(const Graph& graph, Watch watch, bool ends_in_logits)
    : watch_(std::move(watch)) {
  for (const Node& node : graph.nodes()) {
    const bool is_logits = ends_in_logits && &node == &graph.nodes().back();
    const bool is_layer = ends_in_logits && node.role == kLayerOutputRole;
    if (watch_.nodes == Watch::Nodes::kAll || is_logits ||
        (is_layer && watch_.nodes == Watch::Nodes::kLayers)) {
      nodes_.push_back(&node);
      if (watch_.keeps(blanks_.emplace_back(blank_node(graph, node))) && !is_logits) {
        fetched_.insert(&node);
      }
    }
  }
}

NodeFilter WatchedNodes::unelided() const {
  return [this](const Node& node) { return watch_.unfused || fetches(node); };
}

TraceTap::TraceTap(const Plan& plan, Runtime& runtime, const WatchedNodes& nodes)
    : plan_(plan), pool_(runtime.pool()), nodes_(nodes) {
  plan.for_each_node([&](const Step& step, Device& /*device*/) { steps_[step.node] = &step; });
  if (nodes.watch().nodes == Watch::Nodes::kAll) {
    reserve_digests(runtime);
  }
  reserve_values();
}

void TraceTap::reserve_digests(Runtime& runtime) {
  plan_.for_each_node([&](const Step& step, Device& device) {
    if (!step.elided) {
      DigestBuffer& buffer = digest_buffers_[&device];
      digests_[step.node] = {&buffer, buffer.bytes};
      buffer.bytes +=
          plan_.graph->count_rows(*step.node, plan_.capacity) * int64_t{sizeof(uint64_t)};
    }
  });
  for (auto& [device, buffer] : digest_buffers_) {
    buffer.stream = &runtime.stream(*device);
    buffer.on_device = device->allocate(buffer.bytes, "a trace's digests");
    buffer.on_host = device->allocate_on_host(buffer.bytes, "a trace's digests");
    buffer.stream->fill(buffer.on_device.get(), std::byte{0}, buffer.bytes);
    buffer.stream->finish();
  }
}

/// Pinning memory is slow, so each device's nodes share one buffer.
void TraceTap::reserve_values() {
  const int64_t cell_bytes = round_up(bytes_of(DType::kI32, plan_.capacity.tokens), kAlignment);
  std::map<Device*, std::vector<std::pair<const Node*, int64_t>>> offsets;
  std::map<Device*, int64_t> sizes;
  plan_.for_each_node([&](const Step& step, Device& device) {
    if (nodes_.fetches(*step.node)) {
      offsets[&device].emplace_back(step.node, sizes[&device]);
      sizes[&device] += cell_bytes + round_up(plan_.slots[step.output].bytes, kAlignment);
    }
  });
  for (const auto& [device, bytes] : sizes) {
    std::byte* start =
        value_buffers_.emplace_back(device->allocate_on_host(bytes, "kept values")).get();
    for (const auto& [node, offset] : offsets[device]) {
      values_[node] = {start + offset + cell_bytes, start + offset};
    }
  }
}

void TraceTap::after(const Node& node, const KernelCall& call) {
  heartbeat();
  const std::optional<StateWrite>& write = record_of(node.op).state_write;
  if (const auto found = digests_.find(&node); found != digests_.end()) {
    const auto [buffer, offset] = found->second;
    auto* digests = reinterpret_cast<uint64_t*>(buffer->on_device.get() + offset);
    if (write) {
      call.stream->digest_cells(call.output, call.inputs[write->cells], digests);
    } else {
      call.stream->digest_rows(call.output, digests);
    }
  }
  if (const auto found = values_.find(&node); found != values_.end()) {
    call.stream->copy({found->second.output, call.output.data, call.output.type().bytes()});
    if (write) {
      const TensorView& cells = call.inputs[write->cells];
      call.stream->copy({found->second.cells, cells.data, cells.type().bytes()});
    }
  }
}

std::vector<float> TraceTap::values_of(const Node& node, const Counts& counts) const {
  const ValueBuffer& buffer = values_.at(&node);
  const TensorView output = plan_.graph->view(node.output, counts, buffer.output);
  if (!record_of(node.op).state_write) {
    const auto* first = reinterpret_cast<const float*>(output.data);
    return {first, first + output.shape.elements()};
  }
  const std::span cells(reinterpret_cast<const int32_t*>(buffer.cells), counts.tokens);
  return read_cells(Tensor(output).to_floats(), output.shape, cells);
}

void TraceTap::collect(Trace& trace) {
  for (auto& [device, buffer] : digest_buffers_) {
    buffer.stream->copy({buffer.on_host.get(), buffer.on_device.get(), buffer.bytes});
    buffer.stream->fill(buffer.on_device.get(), std::byte{0}, buffer.bytes);
    buffer.stream->finish();
  }
  Counts counts = plan_.capacity;
  counts.tokens = std::ssize(trace.tokens);
  counts.outputs = std::ssize(trace.outputs);
  shapes_.emplace(counts.tokens, counts.outputs);
  if (trace.nodes.size() != nodes_.blanks().size()) {
    trace.nodes = nodes_.blanks();
  }
  for (size_t index = 0; index < trace.nodes.size(); ++index) {
    const Node& node = *nodes_.nodes()[index];
    TracedNode& traced = trace.nodes[index];
    const int64_t rows = plan_.graph->count_rows(node, counts);
    traced.digests.clear();
    traced.values.clear();
    traced.kernels.uses.resize(rows > 0 ? 1 : 0);
    if (rows == 0) {
      continue;
    }
    traced.kernels.uses.front().name = steps_.at(&node)->kernels().select(rows).name;
    traced.own_rows = own_rows(plan_.graph->rows_of(node), trace);
    if (values_.contains(&node)) {
      traced.values = values_of(node, counts);
    }
    if (const auto found = digests_.find(&node); found != digests_.end()) {
      const auto [buffer, offset] = found->second;
      const auto* digests = reinterpret_cast<const uint64_t*>(buffer->on_host.get() + offset);
      traced.digests.assign(digests, digests + rows);
    } else {
      traced.digests = row_digests(traced.values, traced.row_shape.elements(), pool_);
    }
  }
}

void TraceTap::summarise(RunSummary& summary) const {
  std::set<const Kernel*> kernels;
  for (const auto& [tokens, outputs] : shapes_) {
    const Counts counts{
        .tokens = tokens, .outputs = outputs, .sequences = plan_.capacity.sequences};
    for (const auto& [node, step] : steps_) {
      if (const int64_t rows = plan_.graph->count_rows(*node, counts); rows > 0) {
        kernels.insert(&step->kernels().select(rows));
      }
    }
  }
  for (const Kernel* kernel : kernels) {
    summary.kernels.insert(kernel->name);
    summary.exact = summary.exact && kernel->guarantee == Guarantee::kExact;
    // A fused kernel is exact, and so rounds nothing but a matmul's activations.
    const oracle::Precision precision = oracle::precision_of(kernel->downcast);
    const oracle::Precision none = oracle::Precision::kF32;
    const bool attends = kernel->op == Attention::kName;
    summary.declared.merge({attends ? none : precision, attends ? precision : none, none});
  }
}

CapturingObserver::CapturingObserver(Model& model, const Graph& graph,
                                     const std::optional<ModelInputs>& inputs,
                                     const Capture& capture, const Trace& trace)
    : model_(model), graph_(graph), capture_(capture), trace_(trace) {
  if (inputs) {
    inputs_ = {{inputs->tokens, CapturedNode::Input::kTokens},
               {inputs->positions, CapturedNode::Input::kPositions},
               {inputs->sequences, CapturedNode::Input::kSequences},
               {inputs->output_rows, CapturedNode::Input::kOutputRows}};
    if (const auto& whole = inputs->encoder) {
      inputs_.insert({{whole->token_types, CapturedNode::Input::kTokenTypes},
                      {whole->last_positions, CapturedNode::Input::kLastPositions},
                      {whole->first_rows, CapturedNode::Input::kFirstRows}});
    }
    if (const auto& outputs = inputs->of_outputs) {
      inputs_.insert({{outputs->positions, CapturedNode::Input::kOutputPositions},
                      {outputs->sequences, CapturedNode::Input::kOutputSequences}});
    }
  }
}

bool CapturingObserver::wants(const Node& node) const {
  return capture_.node.empty() || capture_.node == node.name();
}

std::vector<int64_t> CapturingObserver::choose_rows(const Node& node,
                                                    const std::vector<TraceRow>& all) const {
  constexpr int64_t kSampledRows = 6;
  if (capture_.all_rows || graph_.rows_of(node) > 0 || is_recurrent(node.op) ||
      std::ssize(all) <= kSampledRows) {
    return {};
  }
  std::vector<int64_t> named;
  for (const int64_t row : capture_.rows) {
    if (const auto found = std::ranges::find(all, trace_.tokens[row]); found != all.end()) {
      named.push_back(found - all.begin());
    }
  }
  return sample_indices(std::ssize(all), kSampledRows, 1, named, node.name());
}

OpInstance CapturingObserver::instance_of(const Node& node, const KernelCall& call,
                                          std::span<const int64_t> rows) const {
  OpInstance instance{.op = node.op, .role = node.role, .layer = node.layer, .depth = node.depth};
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const ValueId id = node.inputs[index];
    const TensorView& view = call.inputs[index];
    const Value& root = graph_.root_of(id);
    if (root.origin == Origin::kWeight) {
      instance.operands.push_back(weight_operand(model_, root.name));
    } else if (root.origin == Origin::kState) {
      instance.operands.push_back(
          {view.has_dense_rows() ? kShared : kKeyCache, download(view, *call.stream)});
    } else if (graph_.value(id).type.shape[0] == graph_.rows_of(node)) {
      instance.operands.push_back({kPerToken, download_rows(view, rows, *call.stream),
                                   view.is_contiguous() ? 0 : view.strides[0]});
    } else {
      instance.operands.push_back({kShared, download(view, *call.stream)});
    }
  }
  return instance;
}

void CapturingObserver::before(const Node& node, const Kernel& kernel, const KernelCall& call) {
  if (!wants(node)) {
    return;
  }
  const int64_t extent = graph_.rows_of(node);
  std::vector<TraceRow> all = own_rows(extent, trace_);
  if (all.empty()) {
    all = extent == kOutputs ? trace_.outputs : trace_.tokens;
  }
  rows_ = choose_rows(node, all);
  node_ = {.location = location_of(node),
           .instance = std::make_shared<OpInstance>(instance_of(node, call, rows_))};
  if (node_.instance->is_whole()) {
    rows_.clear();
  }
  for (const int64_t row : rows_.empty() ? index_range(0, std::ssize(all)) : rows_) {
    node_.rows.push_back(all[row]);
  }
  node_.result.kernels.add(0, kernel.name);
  node_.result.downcast = kernel.downcast;
  node_.result.exact = kernel.guarantee == Guarantee::kExact;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (const auto found = inputs_.find(node.inputs[index]); found != inputs_.end()) {
      const Tensor given = download(call.inputs[index], *call.stream);
      node_.graph_inputs[found->second].assign(given.values<int32_t>().begin(),
                                               given.values<int32_t>().end());
    }
  }
}

void CapturingObserver::after(const Node& node, const Kernel& /*kernel*/, const KernelCall& call) {
  heartbeat();
  if (!wants(node)) {
    return;
  }
  const OpInstance& instance = *node_.instance;
  OpResult& result = node_.result;
  std::vector<float> values;
  if (record_of(node.op).state_write) {
    // The tokens that the sample leaves out have written too.
    const bool is_sample = !rows_.empty();
    values = written_rows(instance, download(call.output, *call.stream).to_floats(),
                          is_sample ? nullptr : &result.stray_write);
  } else {
    values = download_rows(call.output, rows_, *call.stream).to_floats();
  }
  result.values = Tensor::from_floats({DType::kF32, {instance.rows(), instance.width()}}, values);
  node_.whole_batch = [&] { return instance_of(node, call, {}); };
  if (is_recurrent(node.op)) {
    result.state = download(call.inputs[0], *call.stream).to_floats();
    node_.whole_batch = [before = node_.instance] { return *before; };
  }
  capture_.visit(std::move(node_));
}

}  // namespace lockstep
