#include <algorithm>
#include <limits>

#include "harness/cases/suite.h"
#include "harness/cli/case_flags.h"
#include "harness/cli/publish.h"
#include "harness/support/home.h"

namespace lockstep::cli {
namespace {

Exit run(const Arguments& arguments) {
  RunOptions options = case_options(arguments);
  options.context.seed = arguments.count("--seed", 0, 0, std::numeric_limits<int64_t>::max());
  options.context.forced_kernel = arguments.text("--kernel");
  const std::vector<Case> cases = selected_cases(arguments);
  options.goldens = [&](const Case& subject) -> std::optional<std::filesystem::path> {
    if (options.context.seed != 0 || !(arguments.has("--golden") || is_shipped(subject.file))) {
      return std::nullopt;
    }
    return arguments.text("--golden", golden_folder());
  };
  prepare_output(arguments);

  Report report = run_cases(cases, options);
  if (options.context.seed != 0) {
    report.note("Goldens are for seed 0, so none was compared.");
  } else if (!std::ranges::all_of(cases, [&](const Case& subject) {
               return options.goldens(subject).has_value();
             })) {
    report.note(
        "Your own cases were compared with no goldens. `golden update FILE --golden DIR` stores "
        "them, and "
        "`run FILE --golden DIR` compares.");
  }
  return publish(arguments, report);
}

}  // namespace

Command run_command() {
  const Flags own = {
      {"--golden", "", "DIR",
       "The stored references (default: Lockstep's own, for its own suites)"},
      {"--seed", "", "N", "Other inputs, for which there are no goldens (default: 0)"},
      {"--kernel", "", "NAME", "Forces one kernel wherever it applies, and fails if it never ran"}};
  return {"run", "Run cases over their setups, and check them",
          "lockstep run quick --filter matmul --out results", publish_flags() + own + case_flags(),
          run};
}

}  // namespace lockstep::cli
