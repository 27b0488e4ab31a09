#include "harness/history/night.h"

#include <algorithm>

#include "engine/base/file.h"
#include "harness/history/changes_json.h"
#include "harness/history/changes_text.h"
#include "harness/history/compare_runs.h"
#include "harness/results/folder.h"
#include "harness/results/json.h"
#include "harness/results/junit.h"
#include "harness/results/summary.h"

namespace lockstep {
namespace {

using Place = std::pair<std::string, std::string>;

struct Night {
  std::string name;
  Report report;
  std::vector<Change> changes;
};

std::optional<Night> read_night(const History& history, const std::string& name,
                                std::vector<std::string>& notes) {
  try {
    const std::filesystem::path folder = history.folder() / name;
    return Night{name, read_finished(folder),
                 read_changes(JsonValue::read(folder / "changes.json"))};
  } catch (const InputError& error) {
    notes.push_back(fmt::format("The night {} was passed over: {}", name, error.what()));
    return std::nullopt;
  }
}

/// For each case and family that was wrong that night, the last night on which it was right.
std::map<Place, std::string> open_places(const Night& night) {
  std::map<Place, std::string> open;
  for (const Change& change : night.changes) {
    if (change.regression && change.since && !change.case_name.empty()) {
      const auto entry = open.emplace(change.place(), *change.since).first;
      entry->second = std::min(entry->second, *change.since);
    }
  }
  return open;
}

bool lasts(const Change& change) {
  return change.kind == ChangeKind::kDriftGrew || change.kind == ChangeKind::kBitsMoved ||
         (change.kind == ChangeKind::kCoverageLost && change.still_wanted);
}

/// Judges `places` against the night `good`, and no longer against the wrong one before tonight.
void carry_over(const Night& good, const std::set<Place>& places, const Report& tonight,
                const ChangeRules& rules, std::vector<Change>& changes) {
  std::vector<Change> lasting = compare_runs(good.report, tonight, rules).changes;
  std::erase_if(lasting, [&](const Change& change) {
    return !places.contains(change.place()) || !lasts(change) ||
           !(change.regression || change.accepted);
  });
  std::set<std::pair<ChangeKind, Place>> replaced;
  for (Change& change : lasting) {
    change.since = good.name;
    replaced.emplace(change.kind, change.place());
  }
  std::erase_if(changes, [&](const Change& change) {
    return replaced.contains({change.kind, change.place()});
  });
  for (Change& change : changes) {
    if (places.contains(change.place()) && lasts(change) && !change.still_wanted) {
      change.regression = false;  // It has gone back to where it was.
    }
  }
  changes.insert(changes.end(), lasting.begin(), lasting.end());
}

void follow_up(const History& history, const Night& last, const Report& tonight,
               const ChangeRules& rules, Changes& changes) {
  const std::map<Place, std::string> open = open_places(last);
  std::map<std::string, std::set<Place>> by_night;
  for (const auto& [place, since] : open) {
    by_night[since].insert(place);
  }
  const std::vector<std::string> nights = history.nights();
  for (const auto& [name, places] : by_night) {
    if (!std::ranges::binary_search(nights, name)) {
      changes.notes.push_back(fmt::format(
          "The night {} is gone, so what went wrong after it is no longer held to it.", name));
    } else if (const std::optional<Night> good = read_night(history, name, changes.notes)) {
      carry_over(*good, places, tonight, rules, changes.changes);
    }
  }
  for (Change& change : changes.changes) {
    const auto known = open.find(change.place());
    if (known != open.end() && is_failure(change.kind)) {
      if (std::ranges::binary_search(nights, known->second)) {
        change.since = known->second;
      }
    } else if (!change.since && change.regression && change.kind != ChangeKind::kStillFailing) {
      change.since = last.name;
    }
  }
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
    follow_up(history, *last, tonight, rules, changes);
    sort_changes(changes.changes);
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
