#include "harness/history/changes_json.h"

#include "harness/results/json.h"
#include "harness/support/json_fields.h"

namespace lockstep {

namespace {

constexpr int kFormat = 1;

}  // namespace

std::string to_json(ChangeKind kind) {
  return json_quote(name_of(kind));
}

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
  JsonObject counts;
  for (size_t kind = 0; kind < kChangeKindNames.size(); ++kind) {
    counts.add(kChangeKindNames.at(kind), changes.count(static_cast<ChangeKind>(kind)));
  }
  counts.add("environment_changed", changes.environment.size());

  JsonObject document;
  document.add("format", kFormat).add("command", changes.command);
  document.add("verdict", changes.passed() ? "passed" : "failed");
  document.add("old", changes.before).add("new", changes.after);
  document.add("growth_limit", changes.growth_limit);
  document.add("compared", changes.compared).add("same_bits", changes.same_bits);
  document.add("counts", counts).add("problems", changes.problems).add("notes", changes.notes);
  document.add("environment", RawJson{json_list(changes.environment, 2)});
  document.add("holds", RawJson{json_list(changes.holds, 2)});
  // This comes last, so that a reader may stop before it.
  document.add("changes", RawJson{json_list(changes.changes, 2)});
  return document.text(0) + '\n';
}

std::vector<Hold> read_holds(const JsonValue& document) {
  document.expect_format(kFormat);
  std::vector<Hold> holds;
  from_json(document["holds"], holds);
  return holds;
}

}  // namespace lockstep
