// The backends, threads and streams that one set of options calls for.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "engine/base/thread_pool.h"
#include "engine/runtime/backend.h"
#include "engine/runtime/placement.h"

namespace lockstep {

class Runtime {
 public:
  /// Makes the main backend and those that rules name. Throws Unavailable if the machine lacks one.
  Runtime(const BackendRegistry& registry, RuntimeOptions options);

  /// With the thread count filled in.
  const RuntimeOptions& options() const { return options_; }
  const Placement& placement() const { return placement_; }
  const std::map<std::string, Backend>& backends() const { return backends_; }
  const Backend& backend_for(const Node& node) const;

  ThreadPool& pool() { return pool_; }
  Stream& stream(Device& device);

 private:
  RuntimeOptions options_;
  Placement placement_;
  std::map<std::string, Backend> backends_;
  ThreadPool pool_;
  std::map<const Device*, std::unique_ptr<Stream>> streams_;
};

}  // namespace lockstep
