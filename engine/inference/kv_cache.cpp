#include "engine/inference/kv_cache.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/base/portable.h"
#include "engine/runtime/finish.h"
#include "engine/runtime/transfer.h"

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

KvCache::KvCache(const Plan& plan, const Plan::Addresses& addresses, Runtime& runtime) {
  std::map<ValueId, Post> producers;
  std::vector<const Node*> attentions;
  plan.for_each_node([&](const Step& step, Device& device) {
    producers[step.node->output] = {&step, plan.call(step, plan.capacity, addresses), &device};
    if (std::holds_alternative<Attention>(step.node->op)) {
      attentions.push_back(step.node);
    }
  });

  for (const Node* attention : attentions) {
    Layer layer{{producers.at(attention->inputs[Attention::kKeys]),
                 producers.at(attention->inputs[Attention::kValues])}};
    const auto source = producers.find(layer.writes[kKeys].step->node->inputs[1]);
    if (source != producers.end() && std::holds_alternative<Rope>(source->second.step->node->op)) {
      layer.rope = source->second.step->node;
      const Post& table = producers.at(layer.rope->inputs[1]);
      LOCKSTEP_ASSERT(table_.step == nullptr || table_.step == table.step);
      table_ = table;
    }
    layers_.push_back(layer);
  }

  if (table_.step != nullptr) {
    rotation_ = table_.step->node->op;
    std::get<RopeTable>(rotation_).magnitude = 1;
    add_buffer(*table_.device, runtime);
  }
  for (const Layer& layer : layers_) {
    for (const Post& write : layer.writes) {
      add_buffer(*write.device, runtime);
    }
  }
}

void KvCache::add_buffer(Device& device, Runtime& runtime) {
  if (buffers_.contains(&device)) {
    return;
  }
  const Shape& cache = layers_.front().writes[kKeys].call.output.shape;
  const int64_t pairs = table_.step == nullptr ? 1 : table_.call.output.shape.width();
  const TensorType indices{DType::kI32, {kCellsAtOnce}};
  Staging& buffer = buffers_[&device];
  const std::array<std::pair<TensorView*, TensorType>, 4> tensors = {
      {{&buffer.rows, {DType::kF32, {kCellsAtOnce, cache[1], cache[3]}}},
       {&buffer.from, indices},
       {&buffer.to, indices},
       {&buffer.table, {DType::kF32, {1, 2, pairs}}}}};
  int64_t bytes = 0;
  for (const auto& [view, type] : tensors) {
    bytes += round_up(type.bytes(), kAlignment);
  }
  buffer.stream = streams_.emplace_back(&runtime.stream(device));
  buffer.memory = device.allocate(bytes, "moving cells of the KV cache");
  std::byte* next = buffer.memory.get();
  for (const auto& [view, type] : tensors) {
    *view = TensorView::contiguous(type, next);
    next += round_up(type.bytes(), kAlignment);
  }
}

Tensor KvCache::read(int layer, Part part, std::span<const int32_t> cells) {
  const Post& write = layers_.at(layer).writes[part];
  const Staging& buffer = buffers_.at(write.device);
  const DType dtype = write.call.output.dtype;
  Tensor content({dtype, {std::ssize(cells), buffer.rows.shape[1], buffer.rows.shape[2]}});
  submit_and_synchronise(streams_, [&] {
    for (int64_t first = 0; first < std::ssize(cells); first += kCellsAtOnce) {
      const std::span<const int32_t> batch = batch_at(cells, first);
      upload_values(*buffer.stream, buffer.from, batch);
      Tensor rows = download(load(write, std::ssize(batch)), *buffer.stream);
      // Devices differ in the sign and payload of the NaN that they make.
      std::ranges::replace_if(
          rows.values<float>(), [](float value) { return std::isnan(value); },
          std::numeric_limits<float>::quiet_NaN());
      info(dtype).encode(rows.values<float>().data(), rows.shape().elements(),
                         &content.view().at<std::byte>(first));
    }
  });
  return content;
}

void KvCache::write(int layer, Part part, std::span<const int32_t> cells, const Tensor& content) {
  const Post& write = layers_.at(layer).writes[part];
  const Staging& buffer = buffers_.at(write.device);
  submit_and_synchronise(streams_, [&] {
    for (int64_t first = 0; first < std::ssize(cells); first += kCellsAtOnce) {
      const std::span<const int32_t> batch = batch_at(cells, first);
      const std::vector<float> rows =
          Tensor(content.view().slice(0, first, std::ssize(batch))).to_floats();
      upload_values<float>(*buffer.stream, buffer.rows, rows);
      upload_values(*buffer.stream, buffer.to, batch);
      store(write, std::ssize(batch));
    }
  });
}

void KvCache::move(const CellMoves& moves, int32_t turn) {
  if (moves.from.empty()) {
    return;
  }
  submit_and_synchronise(streams_, [&] {
    if (turn != 0) {
      share_rotation(turn);
    }
    // A batch is read whole before it is written, so cells may move down onto those just read.
    for (int64_t first = 0; first < std::ssize(moves.from); first += kCellsAtOnce) {
      move_batch(batch_at(moves.from, first), batch_at(moves.to, first), turn != 0);
    }
  });
}

void KvCache::move_batch(std::span<const int32_t> from, std::span<const int32_t> to, bool turns) {
  const int64_t count = std::ssize(from);
  for (const auto& [device, buffer] : buffers_) {
    upload_values(*buffer.stream, buffer.from, from);
    upload_values(*buffer.stream, buffer.to, to);
  }
  for (const Layer& layer : layers_) {
    for (const Part part : {kKeys, kValues}) {
      const Post& write = layer.writes[part];
      const TensorView rows = load(write, count);
      if (turns && part == kKeys && layer.rope != nullptr) {
        const TensorView& table = buffers_.at(write.device).table;
        const std::array inputs{rows, table.broadcast({count, 2, table.shape.width()})};
        run(write, *layer.rope, layer.rope->op, inputs, rows, count);
      }
      store(write, count);
    }
  }
}

/// Makes the table of one position where the model makes its own, beside any divisors that it has.
void KvCache::share_rotation(int32_t turn) {
  LOCKSTEP_ASSERT(table_.step != nullptr);
  const Staging& home = buffers_.at(table_.device);
  upload_values<int32_t>(*home.stream, home.from, {&turn, 1});
  auto inputs = table_.call.inputs;
  inputs[0] = home.from.slice(0, 0, 1);
  run(table_, *table_.step->node, rotation_, std::span(inputs).first(table_.call.input_count),
      home.table, 1);
  const Tensor table = download(home.table, *home.stream);
  for (const auto& [device, buffer] : buffers_) {
    upload_values(*buffer.stream, buffer.table, table.values<float>());
  }
}

/// From the cells in `from` to the rows, which it returns.
TensorView KvCache::load(const Post& write, int64_t count) const {
  const Staging& buffer = buffers_.at(write.device);
  const TensorView rows = buffer.rows.slice(0, 0, count);
  const std::array inputs{write.call.output, buffer.from.slice(0, 0, count)};
  run(write, *write.step->node, read_, inputs, rows, count);
  return rows;
}

/// From the rows to the cells in `to`.
void KvCache::store(const Post& write, int64_t count) const {
  const Staging& buffer = buffers_.at(write.device);
  const TensorView& cache = write.call.output;
  const std::array inputs{cache, buffer.rows.slice(0, 0, count), buffer.to.slice(0, 0, count)};
  run(write, *write.step->node, write.step->node->op, inputs, cache, count);
}

void KvCache::run(const Post& post, const Node& node, const Op& op,
                  std::span<const TensorView> inputs, const TensorView& output,
                  int64_t tokens) const {
  KernelCall call{.op = &op,
                  .node = &node,
                  .input_count = inputs.size(),
                  .output = output,
                  .tokens = tokens,
                  .stream = buffers_.at(post.device).stream};
  std::ranges::copy(inputs, call.inputs.begin());
  const Dispatch dispatch(*post.step->backend, call);
  const Kernel& kernel = dispatch.select(tokens);
  LOCKSTEP_ASSERT(kernel.scratch_bytes(call) == 0);
  call.stream->run(kernel, call);
}

}  // namespace lockstep
