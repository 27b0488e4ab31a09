// Why two setups differ on one subject. docs/explain.md goes through the steps.
#pragma once

#include "harness/explain/explanation.h"
#include "harness/explain/inquiry.h"

namespace lockstep {

/// Throws Unavailable if the machine lacks a setup.
Explanation explain(Subject& subject, const Both<Setup>& setups, const ExplainOptions& options);

}  // namespace lockstep
