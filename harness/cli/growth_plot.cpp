#include "harness/cli/growth_plot.h"

#include "engine/base/file.h"
#include "harness/cli/command.h"
#include "harness/support/home.h"
#include "harness/support/scratch_folder.h"

namespace lockstep::cli {

void draw_growth(const std::string& comparison, const std::string& file) {
  const ScratchFolder scratch;
  write_file(scratch / "comparison.json", comparison);
  const CommandResult result = run_python("growth", {scratch / "comparison.json", file});
  if (!result.status.ok()) {
    throw Unavailable(result.last_line.empty()
                          ? "--plot: Python ended with " + result.status.describe()
                          : result.last_line);
  }
}

}  // namespace lockstep::cli
