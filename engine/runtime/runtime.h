// The backends, devices, threads and streams that one set of options calls for.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "engine/base/thread_pool.h"
#include "engine/runtime/backend.h"
#include "engine/runtime/offload.h"
#include "engine/runtime/placement.h"

namespace lockstep {

/// The backend that computes a node, and the device on which it does.
struct DeviceSlot {
  const Backend* backend;
  Device* device;
};

class Runtime {
 public:
  /// Makes the main backend and those that the options bring in. Throws Unavailable if the machine
  /// lacks one, or a device.
  Runtime(const BackendRegistry& registry, RuntimeOptions options);

  /// With the thread count filled in.
  const RuntimeOptions& options() const { return options_; }
  const Placement& placement() const { return placement_; }
  const Offload& offload() const { return offload_; }
  const std::map<std::string, Backend>& backends() const { return backends_; }

  /// The setup axes that something here obeys, with the values in effect.
  const Facts& settings() const { return settings_; }

  DeviceSlot device_slot_of(const Node& node) const;
  const Backend& backend_for(const Node& node) const { return *device_slot_of(node).backend; }

  ThreadPool& pool() { return pool_; }
  /// Stream 0 is a device's main stream. The others serve branches that run at once.
  Stream& stream(Device& device, int stream_index = 0);

 private:
  const Backend& main_backend() const { return backends_.at(options_.backend); }
  Backend& add_backend(const BackendRegistry& registry, const std::string& name);
  void gather_settings();

  RuntimeOptions options_;
  Placement placement_;
  std::map<std::string, Backend> backends_;
  Offload offload_;
  Facts settings_;
  ThreadPool pool_;
  std::map<std::pair<const Device*, int>, std::unique_ptr<Stream>> streams_;
};

}  // namespace lockstep
