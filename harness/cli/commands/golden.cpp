// `golden update` and `golden diff`, which differ only in whether they write.
#include <algorithm>

#include "harness/cases/suite.h"
#include "harness/cli/case_flags.h"
#include "harness/cli/model_flags.h"
#include "harness/golden/update.h"
#include "harness/results/summary.h"
#include "harness/support/home.h"
#include "harness/support/json_text.h"

namespace lockstep::cli {
namespace {

std::filesystem::path folder_for(const Arguments& arguments, const std::vector<Case>& cases) {
  const auto own =
      std::ranges::find_if(cases, [](const Case& subject) { return !is_shipped(subject.file); });
  if (own != cases.end() && !arguments.has("--golden")) {
    refuse("{}: give --golden DIR, a folder for the references of your own cases",
           own->file.string());
  }
  return arguments.text("--golden", golden_folder());
}

std::string error_text(std::optional<double> error) {
  return error ? fmt::format("{:.3e}", *error) : "";
}

void print_changes(const Arguments& arguments, const std::vector<GoldenChange>& changes,
                   const std::string& conclusion) {
  Table table{{"change", "case", "reference", "error before", "error after", "moved"}, {}, 3};
  std::vector<JsonObject> objects;
  for (const GoldenChange& change : changes) {
    table.rows.push_back({change.what, change.case_name, change.reference,
                          error_text(change.error_before), error_text(change.error_after),
                          change.direction()});
    JsonObject& object = objects.emplace_back();
    object.add("change", change.what)
        .add("case", change.case_name)
        .add("reference", change.reference);
    object.add("error_before", change.error_before)
        .add("error_after", change.error_after)
        .add("moved", change.direction());
  }
  if (arguments.has("--json")) {
    fmt::print("{}\n", JsonObject().add("changes", objects).add("conclusion", conclusion).text());
  } else {
    fmt::print("{}{}\n", changes.empty() ? "" : table.to_text(), conclusion);
  }
}

Exit compare_or_update(const Arguments& arguments, bool write) {
  if (arguments.has("--prune") && (arguments.has("--filter") || arguments.has("--case"))) {
    refuse("--prune would remove the cases that --filter or --case leave out");
  }
  const std::vector<Case> cases = selected_cases(arguments);
  const std::filesystem::path folder = folder_for(arguments, cases);
  GoldenStore store = GoldenStore::read(folder);
  const Report report = run_cases(cases, case_options(arguments));
  if (!report.passed() || report.count(Status::kSkipped) > 0) {
    fmt::print(stderr, "{}\n", summarise(report).text());
  }
  if (!report.passed()) {
    print_changes(arguments, {},
                  "Nothing was compared or stored: only results that pass their other checks can "
                  "be goldens.");
    return kCheckFailed;
  }

  std::vector<GoldenChange> changes = update_goldens(store, report);
  if (arguments.has("--prune")) {
    std::set<std::string> names;
    std::ranges::transform(cases, std::inserter(names, names.end()), &Case::name);
    std::ranges::copy(prune_goldens(store, names), std::back_inserter(changes));
  }
  if (write) {
    store.write(folder);
  }
  const std::string conclusion =
      changes.empty() ? fmt::format("No change in {} cases.", cases.size())
                      : fmt::format("Changes {} {}: {}.", write ? "written to" : "against",
                                    folder.string(), changes.size());
  print_changes(arguments, changes, conclusion);
  // As in `run`, a bounded result with no baseline is new, and no failure.
  const bool differs = std::ranges::any_of(changes, [](const GoldenChange& change) {
    return change.what != "added" || change.is_exact();
  });
  return !write && (differs || !std::filesystem::exists(folder)) ? kCheckFailed : kHeld;
}

Flags golden_flags() {
  const Flags own = {
      {"--golden", "", "DIR",
       "The stored references (default: Lockstep's own, for its own suites)"},
      {"--prune", "", "", "Removes the references of cases that these suites do not have"},
      json_flag()};
  return own + case_flags();
}

}  // namespace

Command golden_update_command() {
  return {"golden update",
          "Run cases and store their results, saying whether each moved toward the truth or away",
          "lockstep golden update quick --golden goldens", golden_flags(),
          [](const Arguments& arguments) { return compare_or_update(arguments, true); }};
}

Command golden_diff_command() {
  return {"golden diff",
          "Show what `golden update` would change, and exit with 1 if a reference differs",
          "lockstep golden diff quick", golden_flags(),
          [](const Arguments& arguments) { return compare_or_update(arguments, false); }};
}

}  // namespace lockstep::cli
