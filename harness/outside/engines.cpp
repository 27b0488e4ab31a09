#include "harness/outside/engines.h"

#include "harness/setup/axes.h"

namespace lockstep {
namespace {

std::string launch_of(const Setup& setup) {
  std::string launch = setup.program();
  for (const auto& [axis, value] : setup.choices()) {
    launch += axis.starts_with(kVariablePrefix) ? fmt::format(",{}={}", axis, value) : "";
  }
  return launch;
}

}  // namespace

void Engines::start(const Setup& setup) {
  stop();
  loaded_.reset();
  launch_ = launch_of(setup);
  engine_ = std::make_unique<Engine>(setup, timeout_);
  descriptions_.try_emplace(launch_, engine_->description());
}

const Description& Engines::describe(const Setup& setup) {
  if (!descriptions_.contains(launch_of(setup))) {
    start(setup);
  }
  return descriptions_.at(launch_of(setup));
}

Engine& Engines::load(const Setup& setup, const std::filesystem::path& model, DType kv_type) {
  const Setup wanted = describe(setup).in_effect(setup, 1).without("batch");
  if (!engine_ || !engine_->running() || launch_ != launch_of(setup) ||
      loaded_.value_or(wanted) != wanted) {
    start(setup);
  }
  if (!loaded_) {
    try {
      engine_->load(model, kv_type, wanted);
    } catch (...) {
      stop();
      throw;
    }
    loaded_ = wanted;
  }
  return *engine_;
}

}  // namespace lockstep
