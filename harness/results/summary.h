// A report in words: what the terminal shows, and summary.md.
#pragma once

#include "harness/results/result.h"
#include "harness/support/page.h"

namespace lockstep {

/// "Passed: 812 passed, 0 failed, 26 skipped, in 41 s".
std::string verdict_line(const Report& report);
/// The part after the colon.
std::string counts_line(const Report& report);

/// Everything below the verdict: the tables, then skips, notes and failures.
Page summarise(const Report& report);

/// The same without the failures and the known variances, for a page that lists those itself.
Page summarise_briefly(const Report& report);

/// A sweep's tables: for each family, drift by batch size and perplexity by chunk.
void add_sweep_tables(const Report& report, Page& page);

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

}  // namespace lockstep
