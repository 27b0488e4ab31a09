// Turns what a survey found, node by node, into an explanation's sources, growth and verdict.
#pragma once

#include "harness/explain/explanation.h"
#include "harness/explain/survey.h"

namespace lockstep {

Location location_of(const Trace& trace, Spot spot);

NodeReport describe_node(const Suspect& suspect, const Both<Side>& sides,
                         const Both<const Trace*>& traces);

void summarise(Inquiry& inquiry, const Survey& survey, const Both<Side>& sides,
               const Both<const Trace*>& traces, Explanation& explanation);

}  // namespace lockstep
