// Lockstep's own engine, in this process.
#pragma once

#include "harness/engines/engines.h"

namespace lockstep {

/// `make_room` is called before it reserves memory for a model.
std::shared_ptr<Engine> make_native_engine(const Setup& setup, const EngineOptions& options,
                                           std::function<void()> make_room);

}  // namespace lockstep
