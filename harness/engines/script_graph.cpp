#include "harness/engines/script_graph.h"

#include <algorithm>

#include "engine/base/portable.h"
#include "engine/inference/derived_inputs.h"
#include "engine/inference/page_table.h"
#include "harness/ops/record.h"
#include "harness/support/process.h"
#include "reference/oracle/differences.h"

namespace lockstep {
namespace {

using enum Operand::Kind;

void append(std::span<const float> values, std::vector<float>& all) {
  all.insert(all.end(), values.begin(), values.end());
}

/// Adds a batch to the last group if that is even so far and this batch is no larger.
void append_batch(std::vector<BatchGroup>& groups, int64_t first, int64_t rows) {
  if (!groups.empty() && groups.back().rows % groups.back().batch == 0 &&
      rows <= groups.back().batch) {
    groups.back().rows += rows;
  } else {
    groups.push_back({first, rows, rows});
  }
}

/// The batches of one pass, for a node whose rows are kTokens or kOutputs and go on from `row`.
std::vector<BatchGroup> cut_pass(const Script& pass, int64_t batch, int64_t rows, int64_t& row) {
  std::vector<BatchGroup> groups;
  for (std::span<const ScriptToken> left = pass.actions.front().tokens; !left.empty();) {
    const auto part = pass.next_batch(left, batch);
    left = left.subspan(part.size());
    const int64_t count =
        rows == kOutputs ? std::ranges::count(part, true, &ScriptToken::output) : std::ssize(part);
    if (count > 0) {
      append_batch(groups, row, count);
    }
    row += count;
  }
  return groups;
}

}  // namespace

Operand weight_operand(Model& model, const std::string& name) {
  const TensorSource& source = model.source().tensors.at(name);
  return {.kind = kWeight,
          .source = {std::shared_ptr<void>(), &source},
          .resident = [&model, name](Device& device, ThreadPool& pool) {
            return model.weights().address(device, name, pool);
          }};
}

GradientResults::GradientResults(const GradientGraph& graph, GradientsOf wanted)
    : graph_(graph), wanted_(wanted), parts_(graph.graph().nodes().front().depth.layers + 1) {}

std::vector<float>& GradientResults::part_for(const GradientGraph::Gradient& gradient) {
  return gradient.layer == kNoLayer ? parts_.back() : parts_[gradient.layer];
}

void GradientResults::add(std::span<const Sequence> sequences, const Values& outputs) {
  const auto without_padding = [&](ValueId output, std::vector<float>& all) {
    const std::span<const float> values = outputs(output);
    const size_t pitch = values.size() / sequences.size();
    for (size_t index = 0; index < sequences.size(); ++index) {
      append(values.subspan(index * pitch, sequences[index].size() * pitch / graph_.length()), all);
    }
  };
  without_padding(graph_.losses(), token_losses_);
  for (const GradientGraph::Gradient& gradient : graph_.gradients()) {
    if (wanted_ == GradientsOf::kWeights) {
      append(outputs(gradient.value), part_for(gradient));
    } else {
      without_padding(gradient.value, part_for(gradient));
    }
  }
}

void GradientResults::set_weights(
    const std::function<std::span<const float>(const std::string&)>& weight) {
  parts_.assign(parts_.size(), {});
  for (const GradientGraph::Gradient& gradient : graph_.gradients()) {
    append(weight(gradient.name), part_for(gradient));
  }
}

Trace GradientResults::trace(ThreadPool& pool) const {
  Trace trace;
  for (int part = 0; part < std::ssize(parts_); ++part) {
    const bool is_layer = part + 1 < std::ssize(parts_);
    if (!parts_[part].empty()) {
      TracedNode& node = trace.nodes.emplace_back(
          TracedNode{.name = is_layer ? fmt::format("blk.{}.gradients", part) : "gradients",
                     .layer = is_layer ? part : kNoLayer,
                     .row_shape = {std::ssize(parts_[part])},
                     .own_rows = {TraceRow{}}});
      node.set_values(parts_[part], pool);
    }
  }
  return trace;
}

ScriptGraph::ScriptGraph(SharedModel& model, const Script& script)
    : model_(model.model()), script_(script), graph_(&model_.graph()), ids_(model_.inputs()) {
  if (script.backward) {
    const std::vector<Sequence> sequences = script.sequences();
    gradients_ = &model.gradient_graph(longest_of(sequences), script.backward->gradients);
    graph_ = &gradients_->graph();
    ids_ = gradients_->model_inputs();
    counts_ = gradients_->counts_for(std::ssize(sequences));
    inputs_ = gradients_->inputs_for(sequences, mean_scale(sequences));
  } else {
    lay_out_text();
  }
  for (size_t index = 0; index < nodes().size(); ++index) {
    producers_[graph_->value(nodes()[index].output).root] = index;
  }
}

void ScriptGraph::lay_out_text() {
  const SessionLimits limits = script_.limits(script_.widest());
  PageTable pages(limits.sequences, limits.context);
  std::map<ValueId, std::vector<int32_t>> lists;
  for (const ScriptToken& entry : script_.actions.front().tokens) {
    if (entry.output) {
      lists[ids_.output_rows].push_back(static_cast<int32_t>(lists[ids_.tokens].size()));
    }
    lists[ids_.tokens].push_back(entry.token);
    lists[ids_.positions].push_back(static_cast<int32_t>(pages.length(entry.slot)));
    lists[ids_.sequences].push_back(entry.slot);
    lists[ids_.cells].push_back(pages.append(entry.slot, entry.token));
  }
  counts_ = {limits.batch, std::ssize(lists[ids_.output_rows]), pages.pages(), pages.sequences(),
             pages.blocks()};
  for (const auto& [id, values] : lists) {
    inputs_[id] = indices(values);
  }
  inputs_[ids_.page_table] = indices({pages.entries().begin(), pages.entries().end()},
                                     {counts_.sequences, counts_.blocks});
  fill_derived_inputs(ids_, counts_, [&](ValueId id) {
    const TensorType type = graph_->view(id, counts_, nullptr).type();
    return inputs_.try_emplace(id, type).first->second.values<int32_t>().data();
  });
}

std::vector<size_t> ScriptGraph::reads(size_t node) const {
  std::vector<size_t> earlier;
  for (const ValueId id : nodes()[node].inputs) {
    const auto producer = producers_.find(graph_->value(id).root);
    if (producer != producers_.end() && producer->second != node) {
      earlier.push_back(producer->second);
    }
  }
  return earlier;
}

OpInstance ScriptGraph::instance(size_t index, const NodeValues& values) const {
  const Node& node = nodes()[index];
  OpInstance instance{.op = node.op, .role = node.role, .layer = node.layer, .depth = node.depth};
  for (const ValueId id : node.inputs) {
    instance.operands.push_back(operand(index, id, values));
  }
  instance.cut = [this, &node](int64_t batch) { return groups(node, batch); };
  return instance;
}

Operand ScriptGraph::operand(size_t node, ValueId id, const NodeValues& values) const {
  const Value& root = graph_->root_of(id);
  if (root.origin == Origin::kWeight) {
    return weight_operand(model_, root.name);
  }
  const bool per_token = graph_->value(id).type.shape[0] == graph_->rows_of(nodes()[node]);
  if (root.origin == Origin::kInput) {
    return {per_token ? kPerToken : kShared, inputs_.at(id)};
  }
  if (root.origin == Origin::kState && is_recurrent(nodes()[node].op)) {
    Tensor state(graph_->view(id, counts_, nullptr).type());
    std::fill_n(state.data(), state.bytes().size(), kPoison);
    return {kShared, std::move(state)};
  }
  const size_t producer = producers_.at(root.root);
  if (root.origin == Origin::kState) {
    return cache(id, producer == node ? nullptr : values[producer].get());
  }
  const TensorView view = graph_->view(id, counts_, values[producer]->view().data);
  return {per_token ? kPerToken : kShared, Tensor(view),
          view.is_contiguous() ? 0 : view.strides[0]};
}

/// With NaN in every cell but those of `rows`, which may be null.
Operand ScriptGraph::cache(ValueId id, const Tensor* rows) const {
  const TensorView view = graph_->view(id, counts_, nullptr);
  const int64_t width = view.shape.width();
  Tensor cache(view.type());
  std::fill_n(cache.data(), cache.bytes().size(), kPoison);
  if (rows != nullptr) {
    const float* row = rows->values<float>().data();
    for (const int64_t offset :
         cell_offsets(view.shape, inputs_.at(ids_.cells).values<int32_t>())) {
      info(view.dtype).encode(row, width, cache.data() + bytes_of(view.dtype, offset));
      row += width;
    }
  }
  return {view.has_dense_rows() ? kShared : kKeyCache, std::move(cache)};
}

std::vector<BatchGroup> ScriptGraph::groups(const Node& node, int64_t batch) const {
  if (gradients_ != nullptr) {
    const int64_t tokens = std::clamp(batch, script_.batch_multiple(), counts_.tokens);
    const Counts counts = gradients_->counts_for(tokens / gradients_->length());
    return {{0, graph_->count_rows(node, counts_), graph_->count_rows(node, counts)}};
  }
  const std::vector<Script> passes = script_.passes(batch);
  const SessionLimits limits = passes.front().limits(batch);
  const bool moves_pages = record_of(node.op).move_pages != nullptr && passes.size() > 1;
  PageTable table(limits.sequences, limits.context);  // Goes through what a session's does.
  const int32_t* cell = inputs_.at(ids_.cells).values<int32_t>().data();
  std::vector<BatchGroup> all;
  int64_t row = 0;
  for (const Script& pass : passes) {
    const std::vector<ScriptToken>& tokens = pass.actions.front().tokens;
    std::vector<int32_t> pages(moves_pages ? table.pages() : 0, -1);
    for (size_t index = 0; moves_pages && index < tokens.size(); ++index) {
      pages[table.append(tokens[index].slot, tokens[index].token) / kPageSize] =
          static_cast<int32_t>(*cell++ / kPageSize);
    }
    table.clear();
    for (BatchGroup& group : cut_pass(pass, batch, graph_->rows_of(node), row)) {
      group.pages = pages;
      group.first_sequence = tokens.front().request - tokens.front().slot;
      all.push_back(std::move(group));
    }
  }
  return all;
}

oracle::GraphRequest ScriptGraph::request() const {
  oracle::GraphRequest request{.counts = counts_};
  for (const auto& [id, tensor] : inputs_) {
    request.inputs[id] = oracle::decode(tensor.type(), tensor.bytes()).values;
  }
  request.weight = [this](const std::string& name) -> const TensorSource& {
    heartbeat();
    return model_.source().tensors.at(name);
  };
  return request;
}

Trace ScriptGraph::run_oracle(ThreadPool& pool) const {
  if (gradients_ != nullptr) {
    return run_oracle_backward(pool);
  }
  Trace trace;
  const auto positions = inputs_.at(ids_.positions).values<int32_t>();
  for (const ScriptToken& entry : script_.actions.front().tokens) {
    trace.tokens.push_back(
        {entry.request, positions[trace.tokens.size()], entry.token, entry.target});
    if (entry.output) {
      trace.outputs.push_back(trace.tokens.back());
    }
  }
  oracle::GraphRequest asked = request();
  asked.observe = [&](const Node& node, const oracle::Array& output) {
    heartbeat();
    if (node.role == kLayerOutputRole || &node == &nodes().back()) {
      trace.nodes
          .emplace_back(TracedNode{node.name(),
                                   std::string(name_of(node.op)),
                                   node.layer,
                                   &node == &nodes().back(),
                                   {output.width()}})
          .set_values(std::vector<float>(output.values.begin(), output.values.end()), pool);
    }
  };
  oracle::evaluate(*graph_, std::move(asked), pool);
  return trace;
}

Trace ScriptGraph::run_oracle_backward(ThreadPool& pool) const {
  std::map<ValueId, std::vector<float>> outputs;  // By root.
  for (const ValueId output : graph_->outputs()) {
    outputs[graph_->value(output).root] = {};
  }
  oracle::GraphRequest asked = request();
  asked.observe = [&](const Node& node, const oracle::Array& output) {
    if (outputs.contains(node.output)) {
      outputs[node.output].assign(output.values.begin(), output.values.end());
    }
  };
  oracle::evaluate(*graph_, std::move(asked), pool);
  GradientResults results(*gradients_, script_.backward.value_or(Backward{}).gradients);
  results.add(script_.sequences(),
              [&](ValueId output) { return std::span(outputs.at(graph_->value(output).root)); });
  return results.trace(pool);
}

double ScriptGraph::derivative_error(math::Random random, ThreadPool& pool) const {
  oracle::GraphGradients claimed{gradients_->losses(), mean_scale(script_.sequences())};
  for (const GradientGraph::Gradient& gradient : gradients_->gradients()) {
    claimed.of_weights[gradient.name] = gradient.value;
  }
  return oracle::derivative_error(*graph_, request(), claimed, random, pool);
}

}  // namespace lockstep
