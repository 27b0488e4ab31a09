#include "engine/base/file.h"
#include "harness/cli/change_flags.h"
#include "harness/cli/publish.h"
#include "harness/history/changes_json.h"
#include "harness/history/changes_text.h"
#include "harness/history/compare_runs.h"
#include "harness/history/history.h"
#include "harness/results/folder.h"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

void prepare_folder(const Arguments& arguments) {
  const fs::path folder = arguments.text("--out");
  for (const char* file : {"results.json", "explanation.json"}) {
    if (std::error_code ignored; arguments.has("--out") && fs::exists(folder / file, ignored)) {
      refuse("--out: {} holds other results, whose page this would replace", folder.string());
    }
  }
  prepare_output(arguments);
}

Report read_run(const fs::path& folder) {
  if (History::is_at(folder)) {
    refuse("{} is a history; name one of its nights", folder.string());
  }
  return read_finished(folder);
}

Exit diff(const Arguments& arguments) {
  const ChangeRules rules = change_rules(arguments);
  const Report before = read_run(arguments.text("old"));
  const Report after = read_run(arguments.text("new"));
  prepare_folder(arguments);

  Changes changes = compare_runs(before, after, rules);
  changes.command = "diff";
  changes.before = {arguments.text("old"), before.date, before.label};
  changes.after = {arguments.text("new"), after.date, after.label};
  if (changes.compared == 0) {
    changes.problems.emplace_back(
        "the runs share no result of the same case, setup and inputs, so nothing was compared");
  }
  const Page page = summarise(changes);
  const std::string json = changes_json(changes);
  fmt::print("{}", arguments.has("--json")
                       ? json
                       : fmt::format("{}\n{}\n", page.text(), verdict_line(changes)));
  const Exit status = changes.passed() ? kHeld : kCheckFailed;
  if (!arguments.has("--out")) {
    return status;
  }
  const fs::path folder = arguments.text("--out");
  copy_explanations(after, arguments.text("new"), folder);
  write_file(folder / "changes.json", json);
  write_file(folder / "summary.md",
             fmt::format("# {}\n\n{}", escape_markdown(verdict_line(changes)), page.markdown()));
  return publish_page(arguments, folder, status);
}

}  // namespace

Command diff_command() {
  const Flags own = {{"old", "", "OLD", "The results from before", true},
                     {"new", "", "NEW", "The results from after", true},
                     {"--out", "-o", "DIR", "Writes changes.json, summary.md and index.html here"},
                     {"--json", "", "", "Prints changes.json instead of the summary"}};
  return {"diff", "Say what changed between two folders of results; exits with 1 on a regression",
          "lockstep diff before after --out changes", own + change_flags(), diff};
}

}  // namespace lockstep::cli
