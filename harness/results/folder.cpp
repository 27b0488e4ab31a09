#include "harness/results/folder.h"

#include "engine/base/file.h"
#include "harness/results/json.h"
#include "harness/results/junit.h"
#include "harness/results/summary.h"
#include "harness/support/home.h"

namespace lockstep {

void write_results(const Report& report, const std::filesystem::path& folder) {
  make_folder(folder);
  std::error_code ignored;
  if (std::filesystem::exists(folder / "results.json", ignored)) {
    std::filesystem::remove(folder / "index.html", ignored);
  }
  write_file(folder / "results.json", results_json(report));
  write_file(folder / "junit.xml", junit_xml(report));
  write_file(folder / "summary.md",
             fmt::format("# {}\n\n{}", verdict_line(report), summarise(report).markdown()));
}

void draw_report(const std::filesystem::path& folder) {
  const PythonResult result = run_python("report", {"--", folder.string()});
  if (result.status.code == 2 && !result.last_line.empty()) {
    throw InputError(result.last_line);
  }
  if (!result.status.ok()) {
    throw Unavailable(
        fmt::format("index.html needs Python 3.11 with matplotlib and Jinja2, which ended with {}; "
                    "run scripts/setup, then: lockstep report {}",
                    result.status.describe(), shell_join({folder.string()})));
  }
}

}  // namespace lockstep
