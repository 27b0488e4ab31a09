// The shortest `place` rules that name a set of nodes and no others.
#pragma once

#include <string>
#include <vector>

#include "engine/graph/graph.h"

namespace lockstep {

/// `chosen` has an entry for each node. Empty if none is chosen.
std::string place_rules_for(const std::vector<Node>& nodes, const std::vector<bool>& chosen,
                            const std::string& backend);

}  // namespace lockstep
