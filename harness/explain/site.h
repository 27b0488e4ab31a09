// One node with its inputs for every token, which can run alone under any setup: cut into that
// setup's batches, with its cache pages, in poisoned and guarded memory.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/explain/side.h"
#include "harness/run/problem_run.h"
#include "harness/trace/trace.h"

namespace lockstep {

/// Consecutive rows that a setup evaluates in batches of one size, the last of them perhaps short.
struct Stretch {
  int64_t first = 0;
  int64_t rows = 0;
  int64_t batch = 0;
  /// For each page of the setup's cache, the site's page that it holds, or -1. Empty if the two
  /// caches are laid out alike.
  std::vector<int32_t> pages;
  int32_t first_sequence = 0;  ///< The site's name for the setup's sequence 0.
};

struct Site {
  Problem problem;
  Layout layout = Layout::kContiguous;
  bool random_inputs = false;
  /// How a setup of this batch size cuts the rows. Absent: evenly.
  std::function<std::vector<Stretch>(int64_t batch)> stretches;

  int64_t rows() const { return tokens_of(problem); }
  /// The values in one row of the output.
  int64_t width() const;

  template <typename Concrete>
  bool is() const {
    return std::holds_alternative<Concrete>(problem.op);
  }
};

/// One value of a site's output, or of a stage of attention.
struct Element {
  int64_t row = 0;
  int64_t head = 0;
  int64_t column = 0;
};

struct Replay {
  Tensor values;    ///< F32 [rows, width].
  TracedNode node;  ///< Its kernels only.
  Downcast downcast = Downcast::kNone;
  bool exact = true;
  std::string trespass;
};

/// `observe` is as in RunManner.
Replay replay(const Site& site, const Side& side,
              const std::function<GemmObserver*(int64_t first)>& observe = {});

/// Some rows of a site as one side has them, as a site that is cut evenly and owns its weight.
struct Excerpt {
  Site site;
  int64_t first = 0;  ///< The row of the whole that it starts at.
  int64_t batch = 0;
};

/// The rows of the batch that holds `row`.
Stretch batch_holding(const Site& site, const Side& side, int64_t row);
/// That batch.
Excerpt batch_around(const Site& site, const Side& side, int64_t row);
/// The whole stretch that holds it.
Excerpt stretch_around(const Site& site, const Side& side, int64_t row);

}  // namespace lockstep
