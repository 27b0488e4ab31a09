#include "harness/golden/update.h"

#include <algorithm>

#include "engine/base/error.h"
#include "harness/measure/fingerprint.h"

namespace lockstep {
namespace {

using enum GoldenChange::Kind;

constexpr const char* kExact = "exact";

/// `change` for a reference that takes the place of an `old` one.
GoldenChange replacing(GoldenChange change, const Golden& fresh, const Provenance& old,
                       std::optional<double> old_error) {
  change.kind = old == fresh.provenance ? kChanged : kRenewed;
  change.error_before = old.inputs == fresh.provenance.inputs ? old_error : std::nullopt;
  return change;
}

std::optional<GoldenChange> update_exact(GoldenStore& store, const Result& result,
                                         const Golden& fresh,
                                         const std::optional<std::string>& reason) {
  GoldenChange change{result.case_name, kExact, kAdded, {}, fresh.error};
  if (const Golden* old = store.golden(result)) {
    if (old->provenance == fresh.provenance && old->digest == fresh.digest &&
        old->layers == fresh.layers) {
      return std::nullopt;
    }
    change = replacing(change, fresh, old->provenance, old->error);
  }
  (store.digests[result.subject][result.case_name] = fresh).reason = reason;
  return change;
}

std::optional<GoldenChange> baseline_change(const GoldenStore& before, const Result& result,
                                            const Golden& fresh, const std::string& environment) {
  const Baseline* old = before.baseline(environment, result);
  const Baseline::Group* group = old != nullptr ? old->find(result.setup) : nullptr;
  const GoldenChange change{result.case_name, environment, kAdded, {}, fresh.error};
  if (group == nullptr) {
    return change;
  }
  if (old->provenance == fresh.provenance && group->digest == short_digest(fresh.digest)) {
    return std::nullopt;
  }
  return replacing(change, fresh, old->provenance, group->error);
}

std::optional<int64_t> next_order(const GoldenStore& before, const std::string& environment,
                                  const Result& result) {
  std::optional<int64_t> order;
  for (const auto& [other, set] : before.baselines) {
    if (const Baseline* baseline = before.baseline(other, result);
        baseline != nullptr && other != environment) {
      order = std::max(order.value_or(0), baseline->order.value_or(0) + 1);
    }
  }
  return order;
}

void merge_into(std::vector<GoldenChange>& changes, const GoldenChange& change) {
  const auto same = std::find_if(changes.rbegin(), changes.rend(), [&](const GoldenChange& other) {
    return other.case_name == change.case_name && other.reference == change.reference &&
           other.kind == change.kind;
  });
  if (same == changes.rend()) {
    changes.push_back(change);
  } else {
    same->error_before = std::max(same->error_before, change.error_before);
    same->error_after = std::max(same->error_after, change.error_after);
  }
}

template <typename Entry>
void prune(std::map<std::string, Entry>& entries, const std::string& reference,
           const std::set<std::string>& cases, std::vector<GoldenChange>& changes) {
  for (auto entry = entries.begin(); entry != entries.end();) {
    if (cases.contains(entry->first)) {
      ++entry;
    } else {
      changes.push_back({entry->first, reference, kRemoved});
      entry = entries.erase(entry);
    }
  }
}

}  // namespace

bool GoldenChange::is_exact() const {
  return reference == kExact;
}

std::string GoldenChange::direction() const {
  if (!error_before || !error_after) {
    return kind == kChanged && has_bits ? "not measured" : "";
  }
  if (*error_before == *error_after) {
    return "as far from the truth";
  }
  return *error_after < *error_before ? "toward the truth" : "away from the truth";
}

std::vector<GoldenChange> update_goldens(GoldenStore& store, const Report& report,
                                         const std::optional<std::string>& reason) {
  LOCKSTEP_ASSERT(report.count(Status::kFailed) == 0);
  const GoldenStore before = store;
  std::vector<GoldenChange> changes;
  for (const Result& result : report.results) {
    if (!result.measured) {
      continue;
    }
    const Measurements& measured = *result.measured;
    const Golden fresh = Golden::of(measured);
    const std::optional<GoldenChange> change =
        measured.universal()
            ? update_exact(store, result, fresh, reason)
            : baseline_change(before, result, fresh, measured.environment.value_or(""));
    if (change) {
      merge_into(changes, *change);
    }
    if (change && !measured.universal()) {
      BaselineSet& set = store.baselines[change->reference];
      set.facts = report.libraries.at(change->reference);
      set.cases[result.case_name].record(result.setup, measured, reason);
      set.cases[result.case_name].order = next_order(before, change->reference, result);
    }
  }
  return changes;
}

std::vector<GoldenChange> prune_goldens(GoldenStore& store, const std::set<std::string>& cases) {
  std::vector<GoldenChange> changes;
  for (auto& [subject, goldens] : store.digests) {
    prune(goldens, kExact, cases, changes);
  }
  for (auto& [environment, set] : store.baselines) {
    prune(set.cases, environment, cases, changes);
  }
  prune(store.variances, "known variances", cases, changes);
  return changes;
}

}  // namespace lockstep
