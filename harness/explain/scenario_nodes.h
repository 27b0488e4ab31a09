// Single nodes of a scenario: the first that leaves the plain run, and any one as a site.
#pragma once

#include <optional>

#include "harness/explain/site.h"
#include "harness/scenarios/player.h"

namespace lockstep {

/// One token of one node, in one move.
struct ScenarioSpot {
  const Node* node = nullptr;
  int64_t move = 0;
  ScriptToken token;
  Occasion occasion;
};

/// Of the first evaluation that differs, the first node. No node is fused away while it looks.
std::optional<ScenarioSpot> first_departure(Model& model, const Scripts& scripts,
                                            const Both<Side>& sides);

/// A node with the inputs that it had in one move, and what each of its rows stood for.
struct Specimen {
  Site site;
  std::vector<ScenarioSpot> rows;
  std::vector<Occasion> companies;  ///< Of each row: the batch that it was in.
};

Specimen take_specimen(Model& model, const Script& script, const Side& side, int64_t move,
                       const Node& node);

}  // namespace lockstep
