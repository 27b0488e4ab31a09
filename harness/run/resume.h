// Whether the cases that a killed run had finished still speak for this machine.
#pragma once

#include <span>

#include "harness/results/journal.h"
#include "harness/run/trials.h"

namespace lockstep {

/// False if a library, a driver or a device that they ran on has been replaced since.
bool same_libraries(std::span<const Journal::Entry> entries, const RunContext& context);

}  // namespace lockstep
