// What two sides play.
#pragma once

#include "harness/audit/performer.h"

namespace lockstep {

struct Matter {
  std::string name;
  int64_t tokens = 0;
  int64_t widest = 0;  ///< No batch is larger.
  /// A scenario's kind. Side A then plays its plain scripts, a token at a time.
  std::optional<std::string> scenario;
  std::function<std::vector<Script>(size_t side, int64_t batch)> scripts;

  Part part(Performer& performer, size_t side, const Setup& setup) const {
    Part made{performer.describe(setup, scenario && side == 0 ? 1 : widest).setup};
    made.scripts = scripts(side, made.setup.batch());
    return made;
  }
};

}  // namespace lockstep
