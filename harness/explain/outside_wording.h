// The words of an explanation that has an outside engine, where they are not the usual ones.
#pragma once

#include <string>
#include <vector>

#include "harness/explain/explanation.h"

namespace lockstep {

/// For any verdict but a bug and a race.
std::string outside_answer(const Explanation& found, const OutsideReport& report);

/// "tracing changed nothing", or what it did.
std::string tracing_phrase(const Explanation& found);

std::vector<std::string> outside_node_lines(const Explanation& found, const NodeReport& node);

/// Those of the switches that were tried which the culprit needs.
std::string switches_phrase(const OutsideReport& report, const SwitchReport& culprit);

// Each gives no line for an explanation without an outside engine.
std::vector<std::string> precision_lines(const Explanation& found);
std::vector<std::string> outside_cure_lines(const Explanation& found);

}  // namespace lockstep
