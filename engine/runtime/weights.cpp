#include "engine/runtime/weights.h"

namespace lockstep {

std::byte* Weights::address(Device& device, const std::string& name, ThreadPool& pool) {
  const std::pair<const Device*, std::string> key(&device, name);
  if (!loaded_.contains(key)) {
    loaded_.emplace(key, device.load_weight(lookup_(name), pool));
  }
  return loaded_.at(key).get();
}

void Weights::load(const Plan& plan, ThreadPool& pool) {
  std::vector<std::pair<Device*, const Value*>> missing;
  std::map<Device*, int64_t> needed;
  int64_t total = 0;
  for (const Slot& slot : plan.slots) {
    const Value& value = plan.graph->value(slot.root);
    if (value.origin == Origin::kWeight && !loaded_.contains({slot.device, value.name})) {
      missing.emplace_back(slot.device, &value);
      needed[slot.device] += value.type.bytes();
      total += value.type.bytes();
    }
  }
  for (const auto& [device, bytes] : needed) {
    if (bytes > device->free_bytes()) {
      device->out_of_memory(bytes, "the weights");
    }
  }

  int64_t done = 0;
  for (const auto& [device, value] : missing) {
    address(*device, value->name, pool);
    done += value->type.bytes();
    if (progress_) {
      progress_(done, total);
    }
  }
}

}  // namespace lockstep
