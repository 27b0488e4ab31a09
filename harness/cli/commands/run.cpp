#include "harness/cli/case_flags.h"
#include "harness/cli/publish.h"
#include "harness/cli/run_flags.h"

namespace lockstep::cli {
namespace {

constexpr const char* kUsualSuite = "quick";

Exit run(const Arguments& arguments) {
  outdate_shard(arguments);
  RunOptions options = with_run_flags(arguments, case_options(arguments));
  options.context.forced_kernel = arguments.text("--kernel");
  const RunPlan plan(selected_cases(arguments, kUsualSuite, arguments.has("--every-core")),
                     options);
  const std::unique_ptr<Journal> journal = open_journal(arguments, plan);
  return publish(arguments, run_with_notes(plan, journal.get()), journal.get());
}

}  // namespace

Command run_command() {
  const Flags own = {
      {"--kernel", "", "NAME", "Forces one kernel wherever it applies, and fails if it never ran"},
      every_core_flag()};
  return {"run", "Run cases over their setups, and check them",
          "lockstep run quick --filter matmul --out results",
          publish_flags() + own + run_flags(kUsualSuite), run};
}

}  // namespace lockstep::cli
