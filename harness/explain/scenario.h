// Explains a scenario: its plain runs under setup A against its eventful one under setup B.
#pragma once

#include "engine/models/model.h"
#include "harness/explain/question.h"

namespace lockstep {

/// `model` is that of the question's case.
Explanation explain_scenario(const Question& question, Model& model, const ExplainOptions& options);

}  // namespace lockstep
