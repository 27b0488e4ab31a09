#include "harness/cli/command.h"
#include "harness/results/folder.h"

namespace lockstep::cli {
namespace {

Exit report(const Arguments& arguments) {
  const std::filesystem::path folder = arguments.text("folder");
  draw_report(folder);
  fmt::print("Report: {}\n", (folder / "index.html").string());
  return kHeld;
}

}  // namespace

Command report_command() {
  return {"report",
          "Draw a folder's index.html again from its results.json or explanation.json",
          "lockstep report results",
          {{"folder", "", "DIR", "A folder that `run`, `sweep` or `explain` wrote", true}},
          report};
}

}  // namespace lockstep::cli
