// Widens cases to every core type of OpenBLAS that the processor can run.
#pragma once

#include "harness/cases/case.h"

namespace lockstep {

/// If the case runs on OpenBLAS, adds the first setups that do so under each core type: an op at
/// all of their batch sizes, and a model, which is slow, at the smallest and the largest.
void add_core_types(Case& subject, const BackendRegistry& registry);

}  // namespace lockstep
