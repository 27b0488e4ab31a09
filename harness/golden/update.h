// Takes a run's results into a store, and says what moved.
#pragma once

#include <set>

#include "harness/golden/store.h"

namespace lockstep {

struct GoldenChange {
  std::string case_name;
  std::string reference;  ///< "exact", or a baseline's environment.
  std::string what;  ///< "added", "changed", "renewed" (other numerics or inputs) or "removed".
  std::optional<double> error_before;
  std::optional<double> error_after;

  bool is_exact() const;

  /// "toward the truth", "away from the truth", or that it cannot be said.
  std::string direction() const;
};

/// Every result of `report` must have passed or been skipped. For a baseline the errors are the
/// largest among the setups that moved.
std::vector<GoldenChange> update_goldens(GoldenStore& store, const Report& report);

/// Removes the references of cases that are not in `cases`.
std::vector<GoldenChange> prune_goldens(GoldenStore& store, const std::set<std::string>& cases);

}  // namespace lockstep
