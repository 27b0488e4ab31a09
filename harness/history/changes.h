// What changed between two runs. docs/nightly.md describes each kind.
#pragma once

#include <array>
#include <functional>
#include <set>

#include "engine/formats/json.h"
#include "harness/run/results/result.h"
#include "harness/support/text.h"

namespace lockstep {

/// The most important first.
enum class ChangeKind : uint8_t {
  kNewFailure,
  kStillFailing,
  kDriftGrew,
  kCoverageLost,
  kBitsMoved,
  kFixed,
  kDriftShrank,
  kKnownVariance,
  kInputsChanged,
};

constexpr auto names_of(ChangeKind /*kind*/) {
  return name_table("new_failure", "still_failing", "drift_grew", "coverage_lost", "bits_moved",
                    "fixed", "drift_shrank", "known_variance", "inputs_changed");
}

inline bool is_failure(ChangeKind kind) {
  return kind == ChangeKind::kNewFailure || kind == ChangeKind::kStillFailing;
}

using CaseFamily = std::pair<std::string, std::string>;

/// The largest of a figure among the results that two runs share.
struct Move {
  double before = 0;
  double after = 0;
};

/// A change in one case and family.
struct Change {
  ChangeKind kind = ChangeKind::kNewFailure;
  std::string case_name;  ///< Empty for a kernel that is no longer reached.
  std::string family;
  bool regression = false;
  int64_t results = 0;
  std::optional<std::string> setup;
  std::string detail;
  std::optional<std::string> since;     ///< The last night before it began.
  std::optional<std::string> accepted;  ///< Why it is no regression.
  std::optional<int64_t> first_layer;
  std::optional<Move> drift;
  std::optional<Move> error;
  std::optional<Move> gap;
  std::optional<Movement> movement;  ///< Of the result that moved most.
  std::optional<std::string> replay;
  ReplayWords replay_words;
  std::optional<ExplanationLink> explanation;
  /// Of lost coverage: false if the cases no longer ask for it. Not stored.
  bool still_wanted = false;

  CaseFamily place() const { return {case_name, family}; }
};

/// A case and family of the earlier run, and its name in the later run, where the family may
/// differ.
struct CaseMatch {
  CaseFamily earlier;
  CaseFamily later;
  bool was_right = false;   ///< It had numbers, and no failure.
  bool comparable = false;  ///< Some of its results ran again on the same inputs.
  bool complete = false;    ///< All did.
};

/// The last night on which a case and family was right, with the names that it had then. Later
/// nights are compared with that night until the case is right again, so that a regression cannot
/// become normal by lasting, or pass while its case does not run.
struct LastGood {
  std::string case_name;
  std::string family;
  std::string night;
  int64_t idle = 0;  ///< Nights since it was last wrong.
};

struct EnvironmentChange {
  std::string what;
  std::string fact;
  std::string before;
  std::string after;
  std::vector<std::string> backends;  ///< Empty: all.

  /// "OpenBLAS version: 0.3.21 to 0.3.30".
  std::string to_string() const;
};

struct RunName {
  std::string name;
  std::string date;
  std::optional<std::string> label;
};

struct ChangeRules {
  double growth_limit = kUsualGrowthLimit;  ///< For the cases that have none of their own.
  std::set<ChangeKind> allowed;             ///< Reported, and no regression.
  /// Whether growth and lost coverage are no regression if the processor has changed.
  bool allow_processor = false;
  /// Whether growth to a stored baseline is accepted even if that was stored without a reason.
  bool trust_baselines = false;
  bool strict = false;  ///< Whether growth that rounding accounts for is a regression too.
};

struct Changes {
  std::string command;
  std::optional<RunName> before;
  RunName after;
  double growth_limit = kUsualGrowthLimit;
  int64_t compared = 0;
  int64_t same_bits = 0;
  /// Results of the later run that have no like in the earlier one, or one without a fingerprint.
  int64_t not_compared = 0;
  std::vector<std::string> problems;
  std::vector<std::string> notes;
  std::vector<EnvironmentChange> environment;
  std::vector<Change> changes;
  std::vector<LastGood> last_good;  ///< Only a night has these.
  std::vector<CaseMatch> matches;   ///< Not stored.

  int64_t count(ChangeKind kind) const;
  int64_t regressions() const;
  bool passed() const { return problems.empty() && regressions() == 0; }
};

/// The text of changes.json.
std::string changes_json(const Changes& changes);

std::vector<LastGood> read_last_good(const JsonValue& document);

/// "FAILED: 2 new failures, drift grew in 1, environment changed".
std::string verdict_line(const Changes& changes);

/// Everything below the verdict. Long lists are cut short.
Page summarise(const Changes& changes);

/// The text of summary.md, which quotes no input.
std::string summary_markdown(Changes changes, const std::function<Page(const Changes&)>& page_of);

/// "drift grew in matmul/f32 on blas: drift grew from ...".
std::string one_line(const Change& change);

/// Sorts the differences between two runs into kinds, from their results alone.
/// Without an earlier run, `before` is empty, and every failure is new. The names and the command
/// are left to the caller. A failure that `before` had too is no regression.
Changes compare_runs(const Report& before, const Report& after, const ChangeRules& rules);

/// By kind, regressions first; and otherwise as they are.
void sort_changes(std::vector<Change>& changes);

}  // namespace lockstep
