// Stores a run as goldens, and lists what changed.
#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/golden/golden.h"
#include "harness/support/files.h"
#include "harness/support/home.h"
#include "harness/trace/trace.h"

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
                                            const Measurements& measured, const Facts& facts) {
  const std::string environment = measured.environment.value_or("");
  const Golden fresh = Golden::of(measured);
  const Baseline* old = before.baseline(environment, result);
  const Baseline::Group* group = old != nullptr ? old->find(result.setup) : nullptr;
  const GoldenState state = baseline_state(before, facts, result, measured);
  const GoldenChange change{.case_name = result.case_name,
                            .reference = environment,
                            .error_before = state.movement ? state.error : std::nullopt,
                            .error_after = fresh.error,
                            .movement = state.movement};
  if (state.state == GoldenStatus::kMatched) {
    return std::nullopt;
  }
  return group == nullptr ? change : replacing(change, fresh, old->provenance, group->error);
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
    if (change.movement && (!same->movement || change.movement->is_graver_than(*same->movement))) {
      same->movement = change.movement;
    }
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

/// For a baseline the errors are the largest among the setups that moved.
std::vector<GoldenChange> update_goldens(GoldenStore& store, const Report& report,
                                         const std::optional<std::string>& reason) {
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
            : baseline_change(before, result, measured,
                              report.libraries.at(measured.environment.value_or("")));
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

/// Removes the references of cases that are not in `cases`.
std::vector<GoldenChange> prune_goldens(GoldenStore& store, const std::set<std::string>& cases) {
  std::vector<GoldenChange> changes;
  for (auto& [test_case, goldens] : store.digests) {
    prune(goldens, kExact, cases, changes);
  }
  for (auto& [environment, set] : store.baselines) {
    prune(set.cases, environment, cases, changes);
  }
  prune(store.variances, "known variances", cases, changes);
  return changes;
}

struct NewHash {
  const Case& test_case;
  std::string which;
  std::string value;
};

class Acceptor {
 public:
  Acceptor(GoldenStore& store, const Acceptance& acceptance)
      : store_(store), acceptance_(acceptance) {}

  /// The results of one case and family.
  void take(const Case& test_case, std::span<Result> results) {
    for (Result& result : results) {
      if (acceptance_.reason && result.measured) {
        take_hashes(test_case, *result.measured);
        result.excuse({CheckKind::kFrozen});
      }
    }
    const auto has_failed = [](const Result& result) { return result.status == Status::kFailed; };
    if (std::ranges::none_of(results, has_failed)) {
      drop_variance(results.front());
      return;
    }
    const std::vector<Result> unexcused(results.begin(), results.end());
    apply(test_case, results);
    const auto blocks = [&](const Result& result) {
      return has_failed(result) && !may_excuse(result);
    };
    if (acceptance_.reason && std::ranges::any_of(results, has_failed) &&
        std::ranges::none_of(results, blocks)) {
      record(
          test_case, variance_family(results.front().setup),
          variance_of(results, test_case.limits, {*acceptance_.reason, utc_now().substr(0, 10)}));
      std::ranges::copy(unexcused, results.begin());
      apply(test_case, results);
    }
  }

  std::vector<GoldenChange> changes;
  std::vector<NewHash> hashes;

 private:
  void list(const std::string& name, const std::string& reference, GoldenChange::Kind kind) {
    changes.push_back({.case_name = name, .reference = reference, .kind = kind, .has_bits = false});
  }

  /// A --reason that was meant for a new text must not also accept a wrong answer.
  bool may_excuse(const Result& result) const {
    const bool within_bound = result.measured && levels_of(*result.measured)["bound"] <= 1;
    const auto is_meant = [&](CheckKind check) {
      return check == CheckKind::kLimit ||
             acceptance_.excuses.contains(is_bound(check) ? CheckKind::kBound : check) ||
             (check == CheckKind::kVariance &&
              (within_bound || acceptance_.excuses.contains(CheckKind::kBound)));
    };
    return is_excusable(result) && std::ranges::all_of(result.failed_checks(), is_meant);
  }

  void record(const Case& test_case, const std::string& family, Variance variance) {
    const auto [entry, is_new] = store_.variances[test_case.name].try_emplace(family, variance);
    keep_earlier(variance, entry->second);
    entry->second = variance;
    std::vector<std::string> checks;
    checks.reserve(variance.checks.size());
    for (const CheckKind check : variance.checks) {
      checks.emplace_back(name_of(check));
    }
    std::vector<std::string> figures;
    for (const auto& [figure, level] : variance.levels) {
      figures.push_back(fmt::format("{} {}", figure, level_text(figure, level)));
    }
    list(test_case.name,
         fmt::format("known variance on {}, excusing {} at {}", family, join(checks, " and "),
                     join(figures)),
         is_new ? GoldenChange::Kind::kAdded : GoldenChange::Kind::kChanged);
  }

  void apply(const Case& test_case, std::span<Result> results) const {
    for (Result& result : results) {
      apply_variance(store_, growth_limit(test_case), result);
    }
  }

  void take_hashes(const Case& test_case, const Measurements& measured) {
    for (const auto& entry : hashes_of(measured)) {
      const NewHash fresh{test_case, entry.first, entry.second};
      const auto is_same = [&](const NewHash& other) {
        return other.test_case.name == test_case.name && other.which == fresh.which;
      };
      if (test_case.hashes.contains(fresh.which) &&
          test_case.hashes.at(fresh.which) != fresh.value &&
          std::ranges::none_of(hashes, is_same)) {
        hashes.push_back(fresh);
        list(test_case.name, fmt::format("{} hash in {}", fresh.which, test_case.file.string()),
             GoldenChange::Kind::kChanged);
      }
    }
  }

  void drop_variance(const Result& result) {
    const auto families = store_.variances.find(result.case_name);
    if (acceptance_.prune && result.measured && families != store_.variances.end() &&
        families->second.erase(variance_family(result.setup)) > 0) {
      list(result.case_name, "known variance on " + result.family, GoldenChange::Kind::kRemoved);
    }
  }

  GoldenStore& store_;
  const Acceptance& acceptance_;
};

/// A result that is worse than its baseline is stored only with a reason.
void fail_worse_results(const GoldenStore& store, const std::vector<Case>& cases, Report& report) {
  for (Result& result : report.results) {
    if (!result.measured || result.measured->universal()) {
      continue;
    }
    const Measurements& measured = *result.measured;
    const GoldenState baseline = baseline_state(
        store, report.libraries.at(measured.environment.value_or("")), result, measured);
    const double limit = growth_limit(*std::ranges::find(cases, result.case_name, &Case::name));
    if (const std::string worse = worsening(baseline, measured, limit); !worse.empty()) {
      result.check(CheckKind::kMovement,
                   fmt::format("since {}, {}", baseline.environment.value_or(""), worse));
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

std::optional<std::vector<GoldenChange>> accept_run(const std::vector<Case>& cases, Report& report,
                                                    const std::filesystem::path& folder,
                                                    const Acceptance& acceptance) {
  // Two updates of one folder must not lose each other's entries.
  std::optional<FileLock> lock;
  if (acceptance.write && (path_exists(folder) || report.passed() || acceptance.reason)) {
    make_folder(folder);
    lock.emplace(folder);
  }
  GoldenStore store = GoldenStore::read(folder);
  Acceptor acceptor(store, acceptance);
  for (auto first = report.results.begin(); first != report.results.end();) {
    const auto end = std::find_if(first, report.results.end(), [&](const Result& result) {
      return result.case_name != first->case_name || result.family != first->family;
    });
    acceptor.take(*std::ranges::find(cases, first->case_name, &Case::name), {first, end});
    first = end;
  }
  if (!acceptance.reason) {
    fail_worse_results(store, cases, report);
  }
  if (!report.passed() && acceptance.write) {
    return std::nullopt;
  }

  std::vector<GoldenChange> changes = std::move(acceptor.changes);
  std::ranges::copy(update_goldens(store, report, acceptance.reason), std::back_inserter(changes));
  if (acceptance.prune) {
    std::set<std::string> names;
    std::ranges::transform(cases, std::inserter(names, names.end()), &Case::name);
    std::ranges::copy(prune_goldens(store, names), std::back_inserter(changes));
  }
  if (acceptance.write) {
    store.write(folder);
    for (const NewHash& hash : acceptor.hashes) {
      replace_hash(hash.test_case, hash.which, hash.value);
    }
  }
  return changes;
}

}  // namespace lockstep
