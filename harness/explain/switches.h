// When a node is right alone and wrong in the run, the plan around it is at fault. This finds the
// one switch of the plan that has to go.
#pragma once

#include <optional>

#include "harness/explain/explanation.h"
#include "harness/explain/repeats.h"

namespace lockstep {

/// The reference is the side with every switch off. Nothing, if that does not differ from the side,
/// if it varies too, or if a race is too rare to be ruled out in the time that there is.
std::optional<SwitchReport> find_switch(Inquiry& inquiry, const Repeater& suspect, size_t side);

}  // namespace lockstep
