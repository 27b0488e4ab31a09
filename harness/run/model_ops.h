// Op cases of the distinct ops, types and shapes that an engine runs for a model.
#pragma once

#include "harness/engines/engines.h"
#include "harness/run/cases/case.h"

namespace lockstep {

struct ModelOps {
  std::vector<Case> cases;  ///< Without setups.
  std::set<std::string>
      left_out;  ///< Ops that have no oracle, or whose operands the engine does not show.
};

/// From a prompt and one decoded token.
ModelOps ops_of(const ModelName& name, const Setup& setup, Engines& engines);

}  // namespace lockstep
