#include "harness/engines/engines.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/machine.h"
#include "harness/engines/native/engine.h"
#include "harness/engines/process/engine.h"

namespace lockstep {

Engines::Engines(EngineOptions options)
    : options_(std::move(options)),
      pool_(available_cores()),
      processes_(std::make_unique<ProcessPool>(options_.timeout)) {}

Engines::~Engines() = default;

std::shared_ptr<Engine> Engines::open(const Setup& setup) {
  if (setup.names_program()) {
    return make_process_engine(setup, *processes_, pool_);
  }
  // Either may fill a GPU.
  return make_native_engine(setup, options_, [this] { stop(); });
}

Side Engines::side(const Setup& setup, int64_t widest, int64_t multiple) {
  const std::shared_ptr<Engine> engine = open(setup);
  return {engine->setup_in_effect().with_batch_cut(widest, multiple), engine};
}

void Engines::check_present(const Setup& setup) const {
  if (setup.names_program()) {
    find_program(setup);
  } else {
    make_native_engine(setup, options_, [] {});
  }
}

void Engines::stop() {
  processes_->stop();
}

std::unique_ptr<SharedModel> Engines::open_model(const ModelName& name,
                                                 std::span<const Setup> setups) {
  return std::make_unique<SharedModel>(name, std::ranges::any_of(setups, &Setup::names_program));
}

ModelInfo Engines::info(SharedModel& model, std::span<const Setup> setups) {
  std::vector<Setup> programs;
  std::ranges::copy_if(setups, std::back_inserter(programs), &Setup::names_program);
  const auto any_process = [this, &model, programs]() -> EngineProcess& {
    for (const Setup& setup : std::span(programs).first(programs.size() - 1)) {
      try {
        return processes_->load(setup, model);
      } catch (const Unavailable&) {
        continue;  // Its own result will say so.
      }
    }
    return processes_->load(programs.back(), model);
  };
  ModelInfo info = model.is_readable() ? info_of(model.model())
                                       : ModelInfo{model.name().model, any_process().vocabulary(),
                                                   any_process().context()};
  if (programs.empty()) {
    return info;
  }
  info.encode = [&model, any_process, own = info.encode](const std::string& text, bool special) {
    try {
      if (own) {
        model.model().tokenizer();
      }
    } catch (const InputError&) {
      if (!any_process().can(Capability::kTokenizer)) {
        throw;
      }
      return any_process().tokenize(text, special);
    }
    return own ? own(text, special) : any_process().tokenize(text, special);
  };
  return info;
}

}  // namespace lockstep
