#include "harness/history/holds.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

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

/// Takes what the good night has to say of one place into what last night has.
void rejudge(const Link& link, const std::vector<Change>& since_good, const std::string& good,
             std::vector<Change>& changes) {
  for (Change& change : changes) {
    if (is_failure(change.kind)) {
      change.since = good;
    } else if (is_movement(change) && link.comparable && !change.since) {
      change.regression = false;  // Last night is no measure: this may be the way back.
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

/// The idle nights of a place's hold after tonight; nothing if it needs none.
std::optional<int64_t> idle_after(const Link& link, const std::vector<Change>& changes,
                                  int64_t idle) {
  if (std::ranges::any_of(changes, &Change::regression)) {
    return 0;
  }
  const auto settles = [](const Change& change) {
    return change.accepted &&
           (change.kind == ChangeKind::kDriftGrew || change.kind == ChangeKind::kCoverageLost);
  };
  if (link.complete || std::ranges::any_of(changes, settles) || idle >= kMostIdleNights) {
    return std::nullopt;
  }
  return idle + 1;
}

/// A hold, and where the run that it names lines up with tonight's.
struct Held {
  Hold hold;
  const Link* link;
};

}  // namespace

void apply_holds(const std::vector<Hold>& holds, const std::vector<Retrospect>& held_to,
                 const std::string& last, Changes& verdict) {
  ChangesByPlace changes = by_place(verdict.changes);
  std::vector<Held> held;
  std::set<CaseFamily> wrong_last_night;
  for (const Retrospect& good : held_to) {
    ChangesByPlace since_good = by_place(good.changes.changes);
    std::map<CaseFamily, const Link*> links;
    for (const Link& link : good.changes.links) {
      links[link.earlier] = &link;
    }
    for (const Hold& hold : holds) {
      const auto link = links.find({hold.case_name, hold.family});
      if (hold.night == good.night && link != links.end()) {
        const CaseFamily& place = link->second->later;
        rejudge(*link->second, since_good[place], good.night, changes[place]);
        held.push_back({hold, link->second});
        if (hold.idle == 0) {
          wrong_last_night.insert(place);
        }
      }
    }
  }
  for (const Link& link : verdict.links) {
    if (link.was_right && !wrong_last_night.contains(link.later)) {
      held.push_back({{link.earlier.first, link.earlier.second, last}, &link});
      for (Change& change : changes[link.later]) {
        change.since = change.regression ? change.since.value_or(last) : change.since;
      }
    }
  }
  for (auto& [hold, link] : held) {
    if (const std::optional<int64_t> idle = idle_after(*link, changes[link->later], hold.idle)) {
      hold.idle = *idle;
      verdict.holds.push_back(hold);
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

}  // namespace lockstep
