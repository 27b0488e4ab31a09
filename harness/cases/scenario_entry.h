// The keys of a model's entry that describe a scenario.
#pragma once

#include "harness/cases/expansion.h"

namespace lockstep {

/// Adds the scenario's parts of the name to `stem`.
Scenario read_scenario(const JsonValue& entry, std::string& stem);

void vary_scenario(const JsonValue& entry, Expansion<ModelCase>& expansion);

}  // namespace lockstep
