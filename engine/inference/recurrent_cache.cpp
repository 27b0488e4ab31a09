#include "engine/inference/recurrent_cache.h"

#include <algorithm>

#include "engine/runtime/submit.h"
#include "engine/tensor/finite.h"

namespace lockstep {

RecurrentCache::RecurrentCache(const StateSpec& state, const Plan& plan,
                               const Plan::Addresses& addresses, Runtime& runtime, int64_t spares)
    : sequences_(plan.capacity.sequences), spares_(spares) {
  plan.for_each_node([&](const Step& step, Device& device) {
    if (!is_recurrent(step.node->op)) {
      return;
    }
    const TensorType& type = state.recurrent.at(stores_.size()).type;
    Stream* stream = &runtime.stream(device);
    stores_.push_back(
        {type, &device, stream, plan.call(step, plan.capacity, addresses).inputs[0].data,
         spares == 0 ? nullptr
                     : device.allocate(spares * type.bytes(), "checkpoints of recurrent state")});
    if (std::ranges::count(streams_, stream) == 0) {
      streams_.push_back(stream);
    }
  });
}

std::byte* RecurrentCache::address(const Store& store, int64_t entry) const {
  LOCKSTEP_ASSERT(entry >= 0 && entry < sequences_ + spares_);
  return entry < sequences_ ? store.sequences + entry * store.type.bytes()
                            : store.spares.get() + (entry - sequences_) * store.type.bytes();
}

void RecurrentCache::copy(int64_t from, int64_t to) {
  submit_and_synchronise(streams_, [&] {
    for (const Store& store : stores_) {
      store.stream->copy({address(store, to), address(store, from), store.type.bytes()});
    }
  });
}

Tensor RecurrentCache::read(size_t index, int64_t entry) {
  const Store& store = stores_.at(index);
  Tensor content(store.type);
  store.stream->download(content.data(), address(store, entry), store.type.bytes());
  canonicalise_nans(content);
  return content;
}

void RecurrentCache::write(size_t index, int64_t entry, const Tensor& content) {
  const Store& store = stores_.at(index);
  LOCKSTEP_ASSERT(content.type() == store.type);
  submit_and_synchronise(streams_, [&] {
    store.stream->upload(address(store, entry), content.bytes().data(), store.type.bytes());
  });
}

void RecurrentCache::add_to(Footprint& footprint) const {
  for (const Store& store : stores_) {
    footprint.devices[store.device->name()].kv_cache += spares_ * store.type.bytes();
  }
}

}  // namespace lockstep
