#include "engine/runtime/runtime.h"

#include <algorithm>
#include <set>

#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "engine/runtime/fused_ops.h"

namespace lockstep {
namespace {

RuntimeOptions with_defaults(RuntimeOptions options) {
  if (options.threads == 0) {
    options.threads = available_cores();
  }
  return options;
}

std::string hardware_of(const Offload& offload) {
  std::set<std::string> names;
  for (const std::shared_ptr<Device>& device : offload.devices()) {
    names.insert(device->hardware());
  }
  return join({names.begin(), names.end()}, " and ");
}

const char* on_or_off(bool value) {
  return value ? "on" : "off";
}

}  // namespace

Runtime::Runtime(const BackendRegistry& registry, RuntimeOptions options)
    : options_(with_defaults(std::move(options))),
      placement_(options_.place),
      offload_(options_, add_backend(registry, options_.backend)),
      pool_(options_.threads) {
  if (offload_.main_device() != nullptr && (options_.gpu_layers || options_.cpu_moe_layers > 0)) {
    add_backend(registry, main_backend().on_host());
  }
  for (const PlaceRule& rule : placement_.rules()) {
    add_backend(registry, rule.backend);
  }
  for (auto& [name, backend] : backends_) {
    const Device* device = offload_.main_device();
    if (device != nullptr && device->kind() == backend.device->kind() &&
        backend.environment.contains("hardware")) {
      backend.environment["hardware"] = hardware_of(offload_);
    }
  }
  gather_settings();
}

Backend& Runtime::add_backend(const BackendRegistry& registry, const std::string& name) {
  if (!backends_.contains(name)) {
    backends_.emplace(name, registry.find(name).make(options_));
    backends_.at(name).force(options_.forced_kernel);
  }
  return backends_.at(name);
}

void Runtime::gather_settings() {
  settings_ = offload_.settings();
  for (const auto& [name, backend] : backends_) {
    settings_.insert(backend.settings.begin(), backend.settings.end());
    if (std::ranges::any_of(backend.kernels, fused::is_fused, &Kernel::op)) {
      settings_["fusion"] = on_or_off(options_.fusion);
    }
    if (backend.device->queues() || (name == options_.backend && !offload_.devices().empty())) {
      settings_["streams"] = on_or_off(options_.streams);
      if (backend.guarantee == Guarantee::kExact) {
        settings_["cuda-graphs"] = on_or_off(options_.cuda_graphs);
      }
    }
  }
}

DeviceSlot Runtime::device_slot_of(const Node& node) const {
  Device* device = offload_.device_for(node);
  const bool left_behind = device == nullptr && offload_.main_device() != nullptr;
  const Backend& backend = backends_.at(
      placement_.backend_for(node, left_behind ? main_backend().on_host() : options_.backend));
  // A rule may send a node of the host's layers to a GPU, and that is then the main one.
  device = left_behind && backend.device->queues() ? offload_.main_device() : device;
  const bool moves =
      device != nullptr && backend.open_device && device->kind() == backend.device->kind();
  return {&backend, moves ? device : backend.device.get()};
}

Stream& Runtime::stream(Device& device, int stream_index) {
  std::unique_ptr<Stream>& stream = streams_[{&device, stream_index}];
  if (!stream) {
    stream = device.make_stream(pool_);
  }
  return *stream;
}

}  // namespace lockstep
