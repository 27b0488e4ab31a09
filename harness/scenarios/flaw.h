// Something that went wrong in a scenario, and that no rounding explains.
#pragma once

#include <string>

#include "harness/scenarios/player.h"

namespace lockstep {

struct Flaw {
  std::string check;  ///< The one that it fails: "state", "hit", "shift", "bound" or "repeat".
  std::string complaint;
  int64_t move = 0;
  /// The node at fault, or the one that wrote the cell which is; null if it is the session.
  const Node* node = nullptr;
  int32_t request = 0;
  int32_t position = 0;
  Occasion occasion;
};

}  // namespace lockstep
