// The instruction sets that the CPU kernels are built for, and which of them this processor has.
#pragma once

#include <string>
#include <vector>

#include "engine/backends/cpu/routines.h"
#include "engine/tensor/dtype.h"

namespace lockstep::cpu {

/// Every name, supported here or not, from "scalar" up.
std::vector<std::string> isa_names();

/// The names that this processor supports, from "scalar" up.
std::vector<std::string> supported_isas();

/// The vector routines of `isa` and of those below it, best first; none for "scalar". An empty name
/// is the best one. Throws Unavailable if the processor lacks it.
std::vector<const Routines*> routines_up_to(const std::string& isa);

const WeightRoutines& weight_routines(const Routines& routines, DType dtype);

inline bool multiplies(const Routines& routines, DType dtype) {
  return weight_routines(routines, dtype).multiply != nullptr;
}

}  // namespace lockstep::cpu
