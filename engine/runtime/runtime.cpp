#include "engine/runtime/runtime.h"

#include <set>

#include "engine/base/machine.h"

namespace lockstep {
namespace {

RuntimeOptions with_defaults(RuntimeOptions options) {
  if (options.threads == 0) {
    options.threads = available_cores();
  }
  return options;
}

}  // namespace

Runtime::Runtime(const BackendRegistry& registry, RuntimeOptions options)
    : options_(with_defaults(std::move(options))),
      placement_(options_.place),
      pool_(options_.threads) {
  std::set<std::string> names = {options_.backend};
  for (const PlaceRule& rule : placement_.rules()) {
    names.insert(rule.backend);
  }
  for (const std::string& name : names) {
    Backend backend = registry.find(name).make(options_);
    backend.force(options_.forced_kernel);
    backends_.emplace(name, std::move(backend));
  }
}

const Backend& Runtime::backend_for(const Node& node) const {
  return backends_.at(placement_.backend_for(node, options_.backend));
}

Stream& Runtime::stream(Device& device) {
  std::unique_ptr<Stream>& stream = streams_[&device];
  if (!stream) {
    stream = device.make_stream(pool_);
  }
  return *stream;
}

}  // namespace lockstep
