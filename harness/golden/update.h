// Takes a run's results into a store, and says what moved.
#pragma once

#include <set>

#include "harness/golden/store.h"

namespace lockstep {

struct GoldenChange {
  /// A golden is renewed if it was of other inputs, or of another numerics version.
  enum class Kind : uint8_t { kAdded, kChanged, kRenewed, kRemoved };

  std::string case_name;
  std::string reference;  ///< "exact", a baseline's environment, a variance or a hash.
  Kind kind = Kind::kAdded;
  std::optional<double> error_before;
  std::optional<double> error_after;
  bool has_bits = true;  ///< False for a variance or a hash.

  bool is_exact() const;

  /// "toward the truth", "away from the truth", or that it cannot be said.
  std::string direction() const;
};

constexpr auto names_of(GoldenChange::Kind /*kind*/) {
  return name_table("added", "changed", "renewed", "removed");
}

/// Every result of `report` must have passed or been skipped. For a baseline the errors are the
/// largest among the setups that moved.
std::vector<GoldenChange> update_goldens(GoldenStore& store, const Report& report,
                                         const std::optional<std::string>& reason = {});

/// Removes the references of cases that are not in `cases`.
std::vector<GoldenChange> prune_goldens(GoldenStore& store, const std::set<std::string>& cases);

}  // namespace lockstep
