#include "harness/history/changes_json.h"

#include "harness/results/json.h"
#include "harness/support/json.h"

namespace lockstep {

namespace {

constexpr int kFormat = 1;

}  // namespace

template <typename Visit>
void fields(Visit& visit, Move& move) {
  visit("before", move.before);
  visit("after", move.after);
}

template <typename Visit>
void fields(Visit& visit, Change& change) {
  visit("kind", change.kind);
  visit("case", change.case_name);
  visit("family", change.family);
  visit("regression", change.regression);
  visit("results", change.results);
  visit("setup", change.setup);
  visit("detail", change.detail);
  visit("since", change.since);
  visit("accepted", change.accepted);
  visit("first_layer", change.first_layer);
  visit("drift", change.drift);
  visit("error", change.error);
  visit("replay", change.replay);
  visit("explanation", change.explanation);
}

template <typename Visit>
void fields(Visit& visit, EnvironmentChange& change) {
  visit("what", change.what);
  visit("fact", change.fact);
  visit("before", change.before);
  visit("after", change.after);
  visit("backends", change.backends);
}

template <typename Visit>
void fields(Visit& visit, RunName& run) {
  visit("name", run.name);
  visit("date", run.date);
  visit("label", run.label);
}

template <typename Visit>
void fields(Visit& visit, Hold& hold) {
  visit("case", hold.case_name);
  visit("family", hold.family);
  visit("night", hold.night);
  visit("idle", hold.idle);
}

std::string changes_json(const Changes& changes) {
  Json counts;
  for (const ChangeKind kind : enumerators<ChangeKind>()) {
    counts[name_of(kind)] = changes.count(kind);
  }
  counts["environment_changed"] = changes.environment.size();
  // The changes come last, so that a reader may stop before them.
  return json_file({{"format", kFormat},
                    {"command", changes.command},
                    {"verdict", changes.passed() ? Status::kPassed : Status::kFailed},
                    {"old", changes.before},
                    {"new", changes.after},
                    {"growth_limit", changes.growth_limit},
                    {"compared", changes.compared},
                    {"same_bits", changes.same_bits},
                    {"counts", counts},
                    {"problems", changes.problems},
                    {"notes", changes.notes},
                    {"environment", changes.environment},
                    {"holds", changes.holds},
                    {"changes", changes.changes}},
                   {"/environment", "/holds", "/changes"});
}

std::vector<Hold> read_holds(const JsonValue& document) {
  document.expect_format(kFormat);
  std::vector<Hold> holds;
  read_value(document["holds"], holds);
  return holds;
}

}  // namespace lockstep
