// Whether a side agrees with itself, from one run to the next and with or without tracing.
#pragma once

#include <optional>
#include <vector>

#include "harness/explain/explanation.h"
#include "harness/explain/inquiry.h"

namespace lockstep {

/// Runs a side traced and plain by turns, with its tasks in a new order each time.
class Repeater {
 public:
  Repeater(Inquiry& inquiry, Side side) : inquiry_(&inquiry), side_(std::move(side)) {}

  /// At least one run of each kind, and more while `seconds` last. If the options fix the number of
  /// runs, time does not count.
  void repeat(double seconds);

  const Side& side() const { return side_; }
  /// The commonest trace.
  const Trace& usual() const;
  bool exact() const { return exact_; }
  double seconds() const { return fastest_; }  ///< Of the fastest plain run.
  RepeatCount tally() const;

  /// Where a traced run first left the usual one.
  std::optional<Spot> race() const;
  /// Whether all traced runs agree, and no plain one agrees with them.
  bool tracing_changes_it() const;

  /// Stale scratch varies with the threads' timing, and is no race. If this side with its memory
  /// poisoned is steady, and has NaN at the node that varied, this gives that side.
  std::optional<Repeater> steady_when_poisoned(size_t node, double seconds) const;

 private:
  struct Variant {
    Trace trace;
    int64_t runs = 0;
  };

  double run_once(bool observe);

  Inquiry* inquiry_;
  Side side_;
  std::vector<Variant> traced_;
  std::vector<Variant> plain_;
  int64_t runs_ = 0;
  bool exact_ = true;
  double fastest_ = 0;
};

/// Runs the batch that holds one row of a node kEnoughRepeats times, or while `seconds` last.
RepeatCount repeat_node(const Site& site, const Side& side, int64_t row, double seconds = HUGE_VAL);

}  // namespace lockstep
