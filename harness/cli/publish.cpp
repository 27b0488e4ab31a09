#include "harness/cli/publish.h"

#include "engine/base/file.h"
#include "harness/history/history.h"
#include "harness/results/folder.h"
#include "harness/results/json.h"
#include "harness/results/summary.h"

namespace lockstep::cli {

Flags publish_flags() {
  return {{"--out", "-o", "DIR", "Writes results.json, junit.xml, summary.md and index.html here"},
          {"--json", "", "", "Prints results.json instead of the summary"}};
}

void prepare_output(const Arguments& arguments) {
  if (arguments.has("--out")) {
    with_context("--out", [&] {
      History::check_outside(arguments.text("--out"));
      check_replaceable(arguments.text("--out"), {"results.json", "changes.json", "junit.xml",
                                                  "summary.md", "results.csv", "index.html"});
      make_folder(arguments.text("--out"));
    });
  }
}

Exit publish(const Arguments& arguments, const Report& report, Journal* journal) {
  const bool json = arguments.has("--json");
  fmt::print("{}", json ? results_json(report)
                        : fmt::format("{}\n{}\n", summarise(report).text(), verdict_line(report)));
  const Exit status = report.passed() ? kHeld : kCheckFailed;
  if (!arguments.has("--out")) {
    return status;
  }
  write_results(report, arguments.text("--out"));
  if (journal != nullptr) {
    journal->remove();
  }
  return publish_page(arguments, arguments.text("--out"), status);
}

Exit publish_page(const Arguments& arguments, const std::filesystem::path& folder, Exit status,
                  const std::optional<std::filesystem::path>& start) {
  try {
    draw_report({folder});
  } catch (const Unavailable& error) {
    if (status == kHeld) {
      throw;
    }
    fmt::print(stderr, "error: {}\n", error.what());  // The failed check is the larger news.
    return status;
  }
  fmt::print(arguments.has("--json") ? stderr : stdout, "Report: {}\n",
             (start.value_or(folder) / "index.html").string());
  return status;
}

}  // namespace lockstep::cli
