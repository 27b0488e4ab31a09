#include "engine/inference/kv_cache.h"

#include <algorithm>

#include "engine/base/portable.h"
#include "engine/runtime/submit.h"
#include "engine/runtime/transfer.h"
#include "engine/tensor/finite.h"

namespace lockstep {
namespace {

template <typename Element>
void upload_values(Stream& stream, const TensorView& view, std::span<const Element> values) {
  stream.upload(view.data, std::as_bytes(values).data(), std::ssize(std::as_bytes(values)));
}

std::span<const int32_t> batch_at(std::span<const int32_t> cells, int64_t first) {
  return cells.subspan(first, min64(KvCache::kCellsAtOnce, std::ssize(cells) - first));
}

}  // namespace

KvCache::KvCache(const StateSpec& state, const Plan& plan, const Plan::Addresses& addresses,
                 Runtime& runtime)
    : graph_(*plan.graph) {
  std::map<const Node*, std::pair<const Step*, Device*>> steps;
  plan.for_each_node([&](const Step& step, Device& device) {
    steps[step.node] = {&step, &device};
  });
  const auto step_of = [&](NodeId node) {
    const auto [step, device] = steps.at(&graph_.node(node));
    return StepRef{step, plan.call(*step, plan.capacity, addresses), device};
  };

  int64_t cell_values = 0;
  for (const KvState& layer : state.kv) {
    layers_.push_back({Store{layer.keys, step_of(layer.keys.writer), layer.rotation},
                       Store{layer.values, step_of(layer.values.writer)}});
    for (const Store& store : layers_.back()) {
      cell_values = max64(cell_values, store.tensor.heads * store.tensor.head_dim);
    }
    if (const std::optional<KeyRotation> rotation = layer.rotation) {
      const NodeId node = rotation->table;
      RopeTable table = std::get<RopeTable>(graph_.node(node).op);
      table.magnitude = 1;
      tables_.emplace(node, Table{step_of(node), table});
    }
  }

  for (const auto& [node, table] : tables_) {
    add_staging(*table.source.device, cell_values, runtime);
  }
  for (const auto& layer : layers_) {
    for (const Store& store : layer) {
      add_staging(*store.writer.device, cell_values, runtime);
    }
  }
}

void KvCache::add_staging(Device& device, int64_t cell_values, Runtime& runtime) {
  if (staging_.contains(&device)) {
    return;
  }
  Staging& staging = staging_[&device];
  const TensorType indices{DType::kI32, {kCellsAtOnce}};
  std::vector<std::pair<TensorView*, TensorType>> tensors = {
      {&staging.rows, {DType::kF32, {kCellsAtOnce, cell_values}}},
      {&staging.from, indices},
      {&staging.to, indices}};
  for (const auto& [node, table] : tables_) {
    const int64_t pairs = std::get<RopeTable>(table.op).pairs;
    tensors.emplace_back(&staging.tables[node], TensorType{DType::kF32, {1, 2, pairs}});
  }
  int64_t bytes = 0;
  for (const auto& [view, type] : tensors) {
    bytes += round_up(type.bytes(), kAlignment);
  }
  staging.stream = streams_.emplace_back(&runtime.stream(device));
  staging.memory = device.allocate(bytes, "moving cells of the KV cache");
  std::byte* next = staging.memory.get();
  for (const auto& [view, type] : tensors) {
    *view = TensorView::contiguous(type, next);
    next += round_up(type.bytes(), kAlignment);
  }
}

Tensor KvCache::read(size_t index, Part part, std::span<const int32_t> cells) {
  const Store& store = layers_.at(index)[part];
  const Staging& staging = staging_.at(store.writer.device);
  const DType dtype = store.tensor.dtype;
  Tensor content(store.tensor.type_for(std::ssize(cells)));
  submit_and_synchronise(streams_, [&] {
    for (int64_t first = 0; first < std::ssize(cells); first += kCellsAtOnce) {
      const std::span<const int32_t> batch = batch_at(cells, first);
      const TensorView rows = staged_rows(store, dtype, std::ssize(batch));
      upload_values(*staging.stream, staging.from, batch);
      gather(store, rows);
      staging.stream->download(&content.view().at<std::byte>(first), rows.data,
                               rows.type().bytes());
    }
  });
  canonicalise_nans(content);
  return content;
}

void KvCache::write(size_t index, Part part, std::span<const int32_t> cells,
                    const Tensor& content) {
  const Store& store = layers_.at(index)[part];
  const Staging& staging = staging_.at(store.writer.device);
  LOCKSTEP_ASSERT(content.type() == store.tensor.type_for(std::ssize(cells)));
  submit_and_synchronise(streams_, [&] {
    for (int64_t first = 0; first < std::ssize(cells); first += kCellsAtOnce) {
      const std::span<const int32_t> batch = batch_at(cells, first);
      const TensorView rows = staged_rows(store, store.tensor.dtype, std::ssize(batch));
      staging.stream->upload(rows.data, &content.view().at<std::byte>(first), rows.type().bytes());
      upload_values(*staging.stream, staging.to, batch);
      scatter(store, rows);
    }
  });
}

void KvCache::move(const CellMoves& moves, int32_t position_delta) {
  if (moves.from.empty()) {
    return;
  }
  submit_and_synchronise(streams_, [&] {
    if (position_delta != 0) {
      fill_tables(position_delta);
    }
    // A batch is read whole before it is written, so cells may move down onto those just read.
    for (int64_t first = 0; first < std::ssize(moves.from); first += kCellsAtOnce) {
      const std::span<const int32_t> from = batch_at(moves.from, first);
      for (const auto& [device, staging] : staging_) {
        upload_values(*staging.stream, staging.from, from);
        upload_values(*staging.stream, staging.to, batch_at(moves.to, first));
      }
      for (const auto& layer : layers_) {
        for (const Store& store : layer) {
          move_batch(store, std::ssize(from), position_delta != 0);
        }
      }
    }
  });
}

/// Computes each table's row for one position, and copies it to every device. A table is computed
/// on the device that computes it for the model, since its frequency divisors are there.
void KvCache::fill_tables(int32_t position_delta) {
  for (const auto& [node, table] : tables_) {
    const Staging& home = staging_.at(table.source.device);
    upload_values<int32_t>(*home.stream, home.from, {&position_delta, 1});
    auto inputs = table.source.call.inputs;
    inputs[0] = home.from.slice(0, 0, 1);
    run(table.source, graph_.node(node), table.op,
        std::span(inputs).first(table.source.call.input_count), home.tables.at(node), 1);
    const Tensor row = download(home.tables.at(node), *home.stream);
    for (const auto& [device, staging] : staging_) {
      upload_values(*staging.stream, staging.tables.at(node), row.values<float>());
    }
  }
}

void KvCache::move_batch(const Store& store, int64_t count, bool rotate) const {
  const std::optional<KeyRotation> rotation = rotate ? store.rotation : std::nullopt;
  const TensorView rows = staged_rows(store, rotation ? DType::kF32 : store.tensor.dtype, count);
  gather(store, rows);
  if (rotation) {
    const TensorView& table = staging_.at(store.writer.device).tables.at(rotation->table);
    const std::array inputs{rows, table.broadcast({count, 2, table.shape.width()})};
    const Node& rope = graph_.node(rotation->rope);
    run(store.writer, rope, rope.op, inputs, rows, count);
  }
  scatter(store, rows);
}

TensorView KvCache::staged_rows(const Store& store, DType dtype, int64_t count) const {
  return TensorView::contiguous({dtype, store.tensor.type_for(count).shape},
                                staging_.at(store.writer.device).rows.data);
}

/// Fills `rows` from the cells that Staging::from lists.
void KvCache::gather(const Store& store, const TensorView& rows) const {
  const StepRef& writer = store.writer;
  const int64_t count = rows.shape[0];
  const std::array inputs{writer.call.output, staging_.at(writer.device).from.slice(0, 0, count)};
  run(writer, *writer.step->node, read_, inputs, rows, count);
}

/// Stores `rows` in the cells that Staging::to lists.
void KvCache::scatter(const Store& store, const TensorView& rows) const {
  const StepRef& writer = store.writer;
  const int64_t count = rows.shape[0];
  const TensorView& cache = writer.call.output;
  const std::array inputs{cache, rows, staging_.at(writer.device).to.slice(0, 0, count)};
  run(writer, *writer.step->node, writer.step->node->op, inputs, cache, count);
}

void KvCache::run(const StepRef& where, const Node& node, const Op& op,
                  std::span<const TensorView> inputs, const TensorView& output,
                  int64_t tokens) const {
  KernelCall call{.op = &op,
                  .node = &node,
                  .input_count = inputs.size(),
                  .output = output,
                  .tokens = tokens,
                  .stream = staging_.at(where.device).stream};
  std::ranges::copy(inputs, call.inputs.begin());
  const Dispatch dispatch(*where.step->backend, call);
  const Kernel& kernel = dispatch.select(tokens);
  LOCKSTEP_ASSERT(kernel.scratch_bytes(call) == 0);
  call.stream->run(kernel, call);
}

}  // namespace lockstep
