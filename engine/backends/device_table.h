// Devices last as long as the process, since a model keeps its weights by device.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "engine/runtime/device.h"

namespace lockstep {

/// The one `Concrete(ordinal, copy)`, made when it is first asked for.
template <typename Concrete>
std::shared_ptr<Device> device_instance(int ordinal, int copy) {
  static std::mutex mutex;
  static std::map<std::pair<int, int>, std::shared_ptr<Device>> devices;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Device>& device = devices[{ordinal, copy}];
  if (!device) {
    device = std::make_shared<Concrete>(ordinal, copy);
  }
  return device;
}

}  // namespace lockstep
