#include "harness/history/history.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/history/changes.h"
#include "harness/run/results/folder.h"
#include "harness/run/results/json.h"
#include "harness/run/results/summary.h"
#include "harness/support/files.h"
#include "harness/support/home.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// "2026-12-25T143227Z", perhaps with a number. Any other folder is someone else's.
bool is_name_of_night(const std::string& name) {
  constexpr std::string_view kShape = "0000-00-00T000000Z";
  const auto fits = [](char shape, char letter) {
    return shape == '0' ? letter >= '0' && letter <= '9' : shape == letter;
  };
  return name.size() >= kShape.size() &&
         std::equal(kShape.begin(), kShape.end(), name.begin(), fits) &&
         name.find_first_not_of("-0123456789", kShape.size()) == std::string::npos;
}

/// A LastGood lapses after this many nights on which its case was neither right nor wrong.
constexpr int64_t kMostIdleNights = 30;

/// Tonight's run against one earlier night.
struct BaselineDiff {
  std::string night;
  Changes changes;
};

using ChangesByPlace = std::map<CaseFamily, std::vector<Change>>;

ChangesByPlace by_place(const std::vector<Change>& changes) {
  ChangesByPlace groups;
  for (const Change& change : changes) {
    groups[change.place()].push_back(change);
  }
  return groups;
}

bool is_movement(const Change& change) {
  return change.kind == ChangeKind::kDriftGrew || change.kind == ChangeKind::kBitsMoved;
}

/// Corrects the `changes` of one case and family since last night by those since its good night.
void apply_good_night(const CaseMatch& match, const std::vector<Change>& since_good,
                      const std::string& good, std::vector<Change>& changes) {
  for (Change& change : changes) {
    if (is_failure(change.kind)) {
      change.since = good;
    } else if (is_movement(change) && match.comparable && !change.since) {
      change.regression = false;  // Last night was wrong, so this may be a recovery.
    }
  }
  for (const Change& change : since_good) {
    const bool lasts = is_movement(change) || change.still_wanted;
    if (lasts && (change.regression || change.accepted)) {
      std::erase_if(changes, [&](const Change& other) { return other.kind == change.kind; });
      changes.push_back(change);
      changes.back().since = good;
    }
  }
}

/// The idle nights of a LastGood after tonight; nothing if the case no longer needs one.
std::optional<int64_t> idle_after(const CaseMatch& match, const std::vector<Change>& changes,
                                  int64_t idle) {
  if (std::ranges::any_of(changes, &Change::regression)) {
    return 0;
  }
  const auto settles = [](const Change& change) {
    return change.accepted &&
           (change.kind == ChangeKind::kDriftGrew || change.kind == ChangeKind::kCoverageLost);
  };
  if (match.complete || std::ranges::any_of(changes, settles) || idle >= kMostIdleNights) {
    return std::nullopt;
  }
  return idle + 1;
}

/// A LastGood, and how its night's case matches tonight's.
struct Tracked {
  LastGood entry;
  const CaseMatch* match;
};

/// `verdict` is tonight's run against the night `last`, whose entries are `last_good`. Each case
/// that has an entry is compared with that entry's night instead, through `diffs`, the oldest last.
/// The verdict then gets tonight's entries.
void apply_last_good(const std::vector<LastGood>& last_good, const std::vector<BaselineDiff>& diffs,
                     const std::string& last, Changes& verdict) {
  ChangesByPlace changes = by_place(verdict.changes);
  std::vector<Tracked> tracked;
  std::set<CaseFamily> wrong_last_night;
  for (const BaselineDiff& good : diffs) {
    ChangesByPlace since_good = by_place(good.changes.changes);
    std::map<CaseFamily, const CaseMatch*> matches;
    for (const CaseMatch& match : good.changes.matches) {
      matches[match.earlier] = &match;
    }
    for (const LastGood& entry : last_good) {
      const auto match = matches.find({entry.case_name, entry.family});
      if (entry.night == good.night && match != matches.end()) {
        const CaseFamily& place = match->second->later;
        apply_good_night(*match->second, since_good[place], good.night, changes[place]);
        tracked.push_back({entry, match->second});
        if (entry.idle == 0) {
          wrong_last_night.insert(place);
        }
      }
    }
  }
  for (const CaseMatch& match : verdict.matches) {
    if (match.was_right && !wrong_last_night.contains(match.later)) {
      tracked.push_back({{match.earlier.first, match.earlier.second, last}, &match});
      for (Change& change : changes[match.later]) {
        change.since = change.regression ? change.since.value_or(last) : change.since;
      }
    }
  }
  for (auto& [entry, match] : tracked) {
    if (const std::optional<int64_t> idle = idle_after(*match, changes[match->later], entry.idle)) {
      entry.idle = *idle;
      verdict.last_good.push_back(entry);
    }
  }

  // In the order of the run, and then what only an older night knows of.
  std::vector<Change> judged;
  for (const Change& change : verdict.changes) {
    std::ranges::move(std::exchange(changes[change.place()], {}), std::back_inserter(judged));
  }
  for (auto& [place, rest] : changes) {
    std::ranges::move(rest, std::back_inserter(judged));
  }
  verdict.changes = std::move(judged);
}

struct Night {
  std::string name;
  Report report;
  std::vector<LastGood> last_good;
};

std::optional<Night> read_night(const History& history, const std::string& name,
                                std::vector<std::string>& notes) {
  try {
    const std::filesystem::path folder = history.folder() / name;
    return Night{name, read_finished(folder),
                 read_last_good(JsonValue::read(folder / "changes.json"))};
  } catch (const InputError& error) {
    notes.push_back(fmt::format("The night {} was passed over: {}", name, error.what()));
    return std::nullopt;
  }
}

/// Tonight against each night that a LastGood names, the oldest last.
std::vector<BaselineDiff> diff_with_last_good(const History& history,
                                              const std::vector<LastGood>& last_good,
                                              const Report& tonight, const ChangeRules& rules,
                                              Changes& verdict) {
  std::set<std::string, std::greater<>> names;
  std::ranges::transform(last_good, std::inserter(names, names.end()), &LastGood::night);
  const std::vector<std::string> nights = history.nights();
  std::vector<BaselineDiff> diffs;
  for (const std::string& name : names) {
    // A regression that was open last night must not end just because its good night is lost.
    const bool is_open = std::ranges::any_of(
        last_good, [&](const LastGood& entry) { return entry.night == name && entry.idle == 0; });
    std::vector<std::string>& remarks = is_open ? verdict.problems : verdict.notes;
    if (!std::ranges::binary_search(nights, name)) {
      remarks.push_back(fmt::format(
          "the night {} is gone, so what went wrong after it could not be compared with it", name));
    } else if (const std::optional<Night> good = read_night(history, name, remarks)) {
      diffs.push_back({name, compare_runs(good->report, tonight, rules)});
    }
  }
  return diffs;
}

}  // namespace

History::History(fs::path folder) : folder_(std::move(folder)) {
  if (path_exists(folder_ / "results.json")) {
    refuse("{} holds one run's results; a history is a folder of such folders", folder_.string());
  }
  make_folder(folder_);
}

bool History::is_at(const fs::path& folder) {
  return path_exists(folder / kLockName);
}

void History::check_outside(const fs::path& folder) {
  std::error_code ignored;
  const fs::path whole = fs::canonical(folder, ignored);
  if (is_at(folder) || (is_name_of_night(whole.filename()) && is_at(whole.parent_path()))) {
    refuse("{} is a history or one of its nights; choose another folder", folder.string());
  }
}

std::vector<std::string> History::nights() const {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (is_name_of_night(entry.path().filename()) && path_exists(entry.path() / "changes.json") &&
        path_exists(entry.path() / "results.json")) {
      names.push_back(entry.path().filename());
    }
  }
  std::ranges::sort(names);
  return names;
}

std::unique_ptr<Journal> History::claim(const std::string& identity, bool resume) const {
  const FileLock turn = lock();
  remove_abandoned();
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(staging_folder(), ignored)) {
    if (resume && entry.path().filename().string().starts_with(identity) &&
        !Journal::is_claimed(entry.path())) {
      return std::make_unique<Journal>(entry.path(), identity, true);
    }
  }
  for (int64_t number = 1;; ++number) {
    const fs::path folder = staging_folder() / fmt::format("{}-{}", identity, number);
    if (!Journal::is_claimed(folder)) {
      fs::remove_all(folder);
      return std::make_unique<Journal>(folder, identity, false);
    }
  }
}

/// Older results must not pass for tonight's, and each new build would leave its own.
void History::remove_abandoned() const {
  constexpr std::chrono::days kLongestKept(2);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(staging_folder(), ignored)) {
    const fs::path journal = entry.path() / Journal::kFileName;
    const fs::file_time_type written = fs::last_write_time(journal, ignored);
    if (written < fs::file_time_type::clock::now() - kLongestKept &&
        !Journal::is_claimed(entry.path())) {
      fs::remove_all(entry.path(), ignored);
    }
  }
}

std::string History::next_name() const {
  std::string name = utc_now();
  std::erase(name, ':');
  const std::vector<std::string> names = nights();
  // Within the same second, or behind another machine's clock.
  const std::string last = names.empty() ? "" : names.back();
  const std::string stem = std::max(name, last.substr(0, name.size()));
  name = stem;
  for (int64_t number = 2; name <= last || path_exists(folder_ / name); ++number) {
    name = number < 1000 ? fmt::format("{}-{:03}", stem, number) : std::max(name, last) + "0";
  }
  return name;
}

void History::add(Journal& claimed, const std::string& name) const {
  claimed.remove();
  fs::rename(claimed.folder(), folder_ / name);
  std::error_code ignored;
  fs::remove(staging_folder(), ignored);  // If it is empty.
}

void History::prune(size_t count, const std::set<std::string>& needed) const {
  std::vector<std::string> names = nights();
  names.resize(names.size() - std::min(count, names.size()));
  for (const std::string& name : names) {
    if (!needed.contains(name)) {
      // It stops being a night at once, however far the rest gets.
      fs::remove(folder_ / name / "changes.json");
      fs::remove_all(folder_ / name);
    }
  }
}

Changes compare_night(const History& history, const Report& tonight, const ChangeRules& rules) {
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
  if (!last && !notes.empty()) {
    changes.problems.emplace_back("no earlier night could be read, so nothing was compared");
  }
  if (last) {
    changes.before = {last->name, last->report.date, last->report.label};
    apply_last_good(last->last_good,
                    diff_with_last_good(history, last->last_good, tonight, rules, changes),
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
  write_file(folder / "summary.md", summary_markdown(changes, [&](const Changes& shared) {
               return summarise_night(tonight, shared);
             }));
}

}  // namespace lockstep
