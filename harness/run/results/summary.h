// A report for people and for CI: the terminal's summary, summary.md and junit.xml.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/run/results/result.h"
#include "harness/support/text.h"

namespace lockstep {

/// "Passed: 812 passed, 0 failed, 26 skipped, in 41 s".
std::string verdict_line(const Report& report);
/// The part after the colon.
std::string counts_line(const Report& report);

/// Everything below the verdict: the tables, then skips, notes and failures.
Page summarise(const Report& report, bool quotes_input = true);

/// The same without the failures and the known variances, for a page that lists those itself.
Page summarise_briefly(const Report& report);

/// A sweep's tables: for each family, drift by batch size and perplexity by chunk.
void add_sweep_tables(const Report& report, Page& page);
/// One for each family of another engine that ran op cases.
void add_op_tables(const Report& report, Page& page);

/// The results that ran, by family, in the order in which they first appear.
struct Family {
  struct Member {
    const Result& result;
    const Measurements& measured;
  };
  std::string name;
  std::vector<Member> members;

  bool exact() const;
};

std::vector<Family> families_of(const Report& report);

/// A few figures for each family. They stand early in results.json, so that a trend over many
/// nights need not read all results.
struct FamilyOverview {
  std::string backend;
  std::optional<Guarantee> guarantee;  ///< Absent if nothing ran.
  int64_t passed = 0;
  int64_t failed = 0;
  int64_t skipped = 0;
  int64_t cases = 0;
  int64_t drifting = 0;  ///< Cases.
  // The largest of each.
  std::optional<double> op_drift;
  std::optional<double> model_drift;
  std::optional<double> kl;
  std::optional<double> bound;  ///< In a bounded family, of its bounded results.
  std::vector<std::string> environments;
};

std::map<std::string, FamilyOverview> overview_of(const Report& report);

/// A test suite for each case, and a test for each setup. Each of `complaints` and of the report's
/// problems is one more failed test.
std::string junit_xml(const Report& report, std::vector<std::string> complaints = {});

}  // namespace lockstep
