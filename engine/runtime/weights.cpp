#include "engine/runtime/weights.h"

namespace lockstep {
namespace {

TensorSource rows_of(TensorSource source, const std::optional<RowRange>& part) {
  if (!part) {
    return source;
  }
  source.type.shape[0] = part->count;
  return {source.type, [read = source.read_rows, start = part->first](int64_t first, int64_t count,
                                                                      std::byte* destination) {
            read(start + first, count, destination);
          }};
}

const Dequantiser& dequantiser_of(const Step& step) {
  const std::optional<Dequantiser>& dequantiser = step.dispatch.kernels().front()->dequantiser;
  if (!dequantiser) {
    throw std::logic_error(step.node->name() + " has no dequantiser");
  }
  return *dequantiser;
}

std::vector<const Step*> dequantising_steps(const Plan& plan) {
  std::vector<const Step*> steps;
  for (const Segment& segment : plan.segments) {
    for (const Step& step : segment.steps) {
      if (step.dequantised_bytes > 0) {
        steps.push_back(&step);
      }
    }
  }
  return steps;
}

}  // namespace

Weights::Key Weights::key_of(const Plan& plan, size_t slot, const Step* dequantising) {
  const Slot& weight = plan.slots[slot];
  return {weight.device, plan.graph->value(weight.root).name, weight.part,
          dequantising == nullptr ? "" : dequantiser_of(*dequantising).form};
}

void Weights::make_room(const std::map<Key, int64_t>& wanted,
                        const std::map<Device*, int64_t>& besides) {
  const auto drop_idle = [&](const auto& chosen) {
    std::erase_if(loaded_, [&](const auto& entry) {
      return entry.second.use_count() == 1 && !wanted.contains(entry.first) && chosen(entry.first);
    });
  };
  drop_idle([](const Key& key) { return key.part || !key.form.empty(); });

  std::map<Device*, int64_t> missing;
  std::map<Device*, std::string> purposes;
  for (const auto& [key, bytes] : wanted) {
    missing[key.device] += loaded_.contains(key) ? 0 : bytes;
    if (!key.form.empty()) {
      purposes[key.device] = " and the dequant-cache";
    }
  }
  for (const auto& entry : missing) {
    Device& device = *entry.first;
    const int64_t others = besides.contains(&device) ? besides.at(&device) : 0;
    if (entry.second + others > device.free_bytes()) {
      // Several devices may be one GPU, so all give up what they can.
      drop_idle([&](const Key& key) { return key.device->kind() == device.kind(); });
      if (entry.second > device.free_bytes()) {
        device.out_of_memory(entry.second, "the weights" + purposes[&device]);
      }
    }
  }
}

const Weights::Held& Weights::packed(const Key& key, ThreadPool& pool) {
  if (!loaded_.contains(key)) {
    Buffer buffer = key.device->load_weight(rows_of(lookup_(key.name), key.part), pool);
    loaded_.emplace(key, std::make_shared<const Buffer>(std::move(buffer)));
  }
  return loaded_.at(key);
}

const Weights::Held& Weights::dequantised(const Plan& plan, const Step& step, Runtime& runtime) {
  const size_t slot = step.inputs[0].slot;
  const Key key = key_of(plan, slot, &step);
  if (!loaded_.contains(key)) {
    Buffer buffer = key.device->allocate(step.dequantised_bytes, "the dequant-cache");
    KernelCall call = plan.call(step, plan.capacity);
    call.inputs[0].data = packed(key_of(plan, slot), runtime.pool())->get();
    call.dequantised = buffer.get();
    call.stream = &runtime.stream(*key.device);
    const Kernel filler{.run = dequantiser_of(step).fill};
    call.stream->run(filler, call);
    call.stream->finish();
    loaded_.emplace(key, std::make_shared<const Buffer>(std::move(buffer)));
  }
  return loaded_.at(key);
}

std::byte* Weights::address(Device& device, const std::string& name, ThreadPool& pool) {
  const Key key{&device, name};
  if (const int64_t bytes = lookup_(name).type.bytes();
      !loaded_.contains(key) && bytes > device.free_bytes()) {
    make_room({{key, bytes}}, {});
  }
  return packed(key, pool)->get();
}

Weights::Holdings Weights::load(const Plan& plan, Runtime& runtime) {
  std::map<size_t, Key> keys;
  std::map<Key, int64_t> wanted;
  int64_t total = 0;
  for (size_t slot = 0; slot < plan.slots.size(); ++slot) {
    if (plan.slots[slot].origin == Origin::kWeight) {
      const Key& key = keys[slot] = key_of(plan, slot);
      wanted[key] = plan.slots[slot].bytes;
      total += loaded_.contains(key) ? 0 : wanted[key];
    }
  }
  const std::vector<const Step*> dequantising = dequantising_steps(plan);
  for (const Step* step : dequantising) {
    wanted[key_of(plan, step->inputs[0].slot, step)] = step->dequantised_bytes;
  }
  make_room(wanted, plan.arena_bytes);

  Holdings holdings;
  int64_t done = 0;
  for (const auto& [slot, key] : keys) {
    const bool is_new = !loaded_.contains(key);
    holdings.packed[slot] = packed(key, runtime.pool());
    if (is_new && progress_) {
      progress_(done += wanted[key], total);
    }
  }
  for (const Step* step : dequantising) {
    holdings.dequantised[step->inputs[0].slot] = dequantised(plan, *step, runtime);
  }
  return holdings;
}

}  // namespace lockstep
