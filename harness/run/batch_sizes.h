// The batch sizes that a word of a grid stands for.
#pragma once

#include <string>
#include <vector>

#include "engine/runtime/runtime.h"
#include "harness/run/cases/case.h"

namespace lockstep {

/// `runtime` is null for an outside engine, whose thresholds are not known.
std::vector<int64_t> batches_for(const std::string& word, const Runtime* runtime,
                                 const Case& subject, int64_t tokens);

}  // namespace lockstep
