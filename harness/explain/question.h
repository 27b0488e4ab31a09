// A case as something to explain, from a folder of results or from a case file.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/explain/explain.h"
#include "harness/run/cases/case.h"
#include "harness/run/results/result.h"

namespace lockstep {

struct Question {
  Case subject;
  int64_t seed = 0;
  std::string forced_kernel;
  Both<Setup> setups;
  std::vector<std::string> notes;
};

/// `source` is a folder of results, a case file or a suite. `name` may be empty if there is one
/// case, or one that failed. From results, side B is the one that failed or drifted most, and side
/// A what it was held against; from a file they are the case's first and last setups.
Question find_question(const std::string& source, const std::string& name,
                       const BackendRegistry& registry);

/// The same for a case that the report has, and if `family` is given for a result of that family.
Question question_about(const Report& report, const std::string& name,
                        const std::optional<std::string>& family);

/// Of a text in many chunks, it explains the first in which the logits differ.
Explanation explain_case(const Question& question, const ExplainOptions& options);

}  // namespace lockstep
