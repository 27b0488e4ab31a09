// An explanation in words: one screen, with the answer first.
#pragma once

#include <string>
#include <vector>

#include "harness/explain/explanation.h"

namespace lockstep {

struct Finding {
  std::string label;
  std::vector<std::string> lines;
};

std::string headline(const Explanation& explanation);
std::vector<Finding> findings(const Explanation& explanation);

/// Both, wrapped for a terminal.
std::string explanation_text(const Explanation& explanation);

}  // namespace lockstep
