#include "harness/history/night.h"

#include <algorithm>

#include "engine/base/file.h"
#include "harness/history/changes_json.h"
#include "harness/history/changes_text.h"
#include "harness/history/compare_runs.h"
#include "harness/history/holds.h"
#include "harness/results/folder.h"
#include "harness/results/json.h"
#include "harness/results/junit.h"
#include "harness/results/summary.h"

namespace lockstep {
namespace {

struct Night {
  std::string name;
  Report report;
  std::vector<Hold> holds;
};

std::optional<Night> read_night(const History& history, const std::string& name,
                                std::vector<std::string>& notes) {
  try {
    const std::filesystem::path folder = history.folder() / name;
    return Night{name, read_finished(folder), read_holds(JsonValue::read(folder / "changes.json"))};
  } catch (const InputError& error) {
    notes.push_back(fmt::format("The night {} was passed over: {}", name, error.what()));
    return std::nullopt;
  }
}

/// Tonight against each night that a hold names, the oldest last.
std::vector<Retrospect> look_back(const History& history, const std::vector<Hold>& holds,
                                  const Report& tonight, const ChangeRules& rules,
                                  std::vector<std::string>& notes) {
  std::set<std::string, std::greater<>> names;
  std::ranges::transform(holds, std::inserter(names, names.end()), &Hold::night);
  const std::vector<std::string> nights = history.nights();
  std::vector<Retrospect> retrospects;
  for (const std::string& name : names) {
    if (!std::ranges::binary_search(nights, name)) {
      notes.push_back(fmt::format(
          "The night {} is gone, so what went wrong after it is no longer held to it.", name));
    } else if (const std::optional<Night> good = read_night(history, name, notes)) {
      retrospects.push_back({name, compare_runs(good->report, tonight, rules)});
    }
  }
  return retrospects;
}

}  // namespace

Changes judge_night(const History& history, const Report& tonight, const ChangeRules& rules) {
  std::vector<std::string> notes;
  std::optional<Night> last;
  for (std::vector<std::string> names = history.nights(); !last && !names.empty();
       names.pop_back()) {
    last = read_night(history, names.back(), notes);
  }
  const Report nothing;
  Changes changes = compare_runs(last ? last->report : nothing, tonight, rules);
  changes.command = "nightly";
  changes.after = {"", tonight.date, tonight.label};
  changes.notes.insert(changes.notes.end(), notes.begin(), notes.end());
  for (Change& change : changes.changes) {
    change.regression = change.regression || is_failure(change.kind);
  }
  if (last) {
    changes.before = {last->name, last->report.date, last->report.label};
    apply_holds(last->holds, look_back(history, last->holds, tonight, rules, changes.notes),
                last->name, changes);
    sort_changes(changes.changes);
    if (changes.compared == 0) {
      changes.notes.emplace_back("No result could be compared with last night's.");
    }
  }
  return changes;
}

Page summarise_night(const Report& tonight, const Changes& changes) {
  Page page = summarise(changes);
  page.heading("The run: " + counts_line(tonight));
  page.append(summarise_briefly(tonight));
  return page;
}

void write_night(const Report& tonight, const Changes& changes,
                 const std::filesystem::path& folder) {
  std::vector<std::string> complaints;
  for (const Change& change : changes.changes) {
    if (change.regression && !is_failure(change.kind)) {
      complaints.push_back(one_line(change));
    }
  }
  write_file(folder / "results.json", results_json(tonight));
  write_file(folder / "changes.json", changes_json(changes));
  write_file(folder / "junit.xml", junit_xml(tonight, complaints));
  write_file(folder / "summary.md",
             fmt::format("# {}\n\n{}", escape_markdown(verdict_line(changes)),
                         summarise_night(tonight, changes).markdown()));
}

}  // namespace lockstep
