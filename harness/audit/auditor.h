// The steps of an explanation with an outside engine. docs/engines.md goes through them.
#pragma once

#include "harness/audit/matter.h"

namespace lockstep {

Explanation audit_matter(Performer& performer, const Matter& matter, const Both<Setup>& setups);

}  // namespace lockstep
