// `explain`, where a side runs in an outside engine. Its nodes cannot be replayed, so they are
// watched and judged as they run.
#pragma once

#include "harness/explain/question.h"
#include "harness/outside/shared_model.h"

namespace lockstep {

Explanation audit(const std::string& name, SharedModel& model,
                  const std::vector<BatchToken>& schedule, const Both<Setup>& setups,
                  const ExplainOptions& options);

Explanation audit_case(const Question& question, const ExplainOptions& options);

}  // namespace lockstep
