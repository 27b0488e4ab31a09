// The checks of a model's results that need whole runs: against the float64 model where we can run
// it, and else against the ceiling, with the nodes checked where the difference peaks.
#pragma once

#include <memory>

#include "harness/check/ceiling.h"
#include "harness/run/tally.h"

namespace lockstep {

/// One setup's run of a window. In a scenario, a family's reference is its plain run.
struct SetupRun {
  Side side;
  Tally* tally;
  Workload workload;
  Trace trace;
  /// Of an engine that is not transparent.
  std::optional<Trace> watched;  ///< If watching changed its bits.
  std::vector<CheckedToken> tokens;
};

/// For one window of a model case.
class WindowChecks {
 public:
  /// `checker` outlives it.
  WindowChecks(Checker& checker, const Workload& workload, bool is_always_checked, bool every_node)
      : checker_(checker),
        workload_(workload),
        is_always_checked_(is_always_checked),
        every_node_(every_node),
        reference_(checker, workload) {}

  /// `drift` and `gap` are what `run` has just been compared with; `gap` may be null.
  void check_text(const SetupRun& run, const SetupRun& drift, const SetupRun* gap);
  /// A family's plain run, and the first family's if it has been compared with that.
  void check_plain_run(const SetupRun& plain, const SetupRun* gap);
  /// The test run has just been compared with `plain`.
  void check_scenario(const Side& side, Tally& tally, const SetupRun& plain);

 private:
  void check_against_reference(const SetupRun& run, const SetupRun& smallest_batch);
  void check_difference(const SetupRun& run, const TraceComparator& difference,
                        const SetupRun& other);
  void check_unscored_tokens(const SetupRun& run, const SetupRun& other, bool is_reference);
  void check_nodes_at(std::span<const Both<TraceRow>> suspects, const SetupRun& run,
                      const SetupRun& other);

  Checker& checker_;
  Workload workload_;
  bool is_always_checked_;
  bool every_node_;
  ReferenceChecker reference_;
  std::map<std::string, ReferenceFindings> plain_findings_;  ///< By family.
  std::map<const Tally*, Trace> every_output_;  ///< Of the setups that others are compared with.
};

/// Adds the figures by which a later run of a model is measured against this one.
void add_rounding_figures(const Tally& tally, SharedModel& model, Measurements& measured);

}  // namespace lockstep
