// What changed between two runs. docs/nightly.md describes each kind.
#pragma once

#include <array>
#include <set>

#include "harness/results/levels.h"

namespace lockstep {

/// In the order in which people want to hear of them.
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

/// Of one case and family.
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
  std::optional<std::string> replay;
  std::optional<ExplanationLink> explanation;
  /// Of lost coverage: false if the cases no longer ask for it. Not stored.
  bool still_wanted = false;

  CaseFamily place() const { return {case_name, family}; }
};

/// How a place of the earlier run lines up with the later run, which may call its family otherwise.
struct Link {
  CaseFamily earlier;
  CaseFamily later;
  bool was_right = false;   ///< It had numbers, and no failure.
  bool comparable = false;  ///< Some of its results ran again on the same inputs.
  bool complete = false;    ///< All did.
};

/// A case and family that later nights compare with `night`, which has it under these names.
struct Hold {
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
};

struct Changes {
  std::string command;
  std::optional<RunName> before;
  RunName after;
  double growth_limit = kUsualGrowthLimit;
  int64_t compared = 0;
  int64_t same_bits = 0;
  std::vector<std::string> problems;
  std::vector<std::string> notes;
  std::vector<EnvironmentChange> environment;
  std::vector<Change> changes;
  std::vector<Hold> holds;  ///< Of a night.
  std::vector<Link> links;  ///< Not stored.

  int64_t count(ChangeKind kind) const;
  int64_t regressions() const;
  bool passed() const { return problems.empty() && regressions() == 0; }
};

}  // namespace lockstep
