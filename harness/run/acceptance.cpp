#include "harness/run/acceptance.h"

#include <algorithm>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/cases/frozen.h"
#include "harness/golden/variance.h"
#include "harness/run/demands.h"
#include "harness/support/file_lock.h"
#include "harness/support/stamps.h"

namespace lockstep {
namespace {

struct NewHash {
  const Case& subject;
  std::string which;
  std::string value;
};

class Acceptor {
 public:
  Acceptor(GoldenStore& store, const Acceptance& acceptance)
      : store_(store), acceptance_(acceptance) {}

  /// The results of one case and family.
  void take(const Case& subject, std::span<Result> results) {
    for (Result& result : results) {
      if (acceptance_.reason && result.measured) {
        take_hashes(subject, *result.measured);
        result.excuse({CheckKind::kFrozen});
      }
    }
    const auto has_failed = [](const Result& result) { return result.status == Status::kFailed; };
    if (std::ranges::none_of(results, has_failed)) {
      drop_variance(results.front());
      return;
    }
    const std::vector<Result> unexcused(results.begin(), results.end());
    apply(subject, results);
    const auto blocks = [&](const Result& result) {
      return has_failed(result) && !may_excuse(result);
    };
    if (acceptance_.reason && std::ranges::any_of(results, has_failed) &&
        std::ranges::none_of(results, blocks)) {
      record(subject, variance_family(results.front().setup),
             variance_of(results, subject.limits, {*acceptance_.reason, utc_now().substr(0, 10)}));
      std::ranges::copy(unexcused, results.begin());
      apply(subject, results);
    }
  }

  std::vector<GoldenChange> changes;
  std::vector<NewHash> hashes;

 private:
  void list(const std::string& name, const std::string& reference, GoldenChange::Kind kind) {
    changes.push_back({.case_name = name, .reference = reference, .kind = kind, .has_bits = false});
  }

  /// A wrong answer must not be accepted by the way, with a reason that was meant for a new text.
  bool may_excuse(const Result& result) const {
    const bool within_bound =
        result.measured && result.measured->bound.value_or(Judgement{}).holds();
    const auto is_meant = [&](CheckKind check) {
      return check == CheckKind::kLimit || acceptance_.excuses.contains(check) ||
             (check == CheckKind::kVariance &&
              (within_bound || acceptance_.excuses.contains(CheckKind::kBound)));
    };
    return is_excusable(result) && std::ranges::all_of(result.failed_checks(), is_meant);
  }

  void record(const Case& subject, const std::string& family, Variance variance) {
    const auto [entry, is_new] = store_.variances[subject.name].try_emplace(family, variance);
    keep_earlier(variance, entry->second);
    entry->second = variance;
    std::vector<std::string> checks;
    for (const CheckKind check : variance.checks) {
      checks.emplace_back(name_of(check));
    }
    std::vector<std::string> figures;
    for (const auto& [figure, level] : variance.levels) {
      figures.push_back(fmt::format("{} {}", figure, level_text(figure, level)));
    }
    list(subject.name,
         fmt::format("known variance on {}, excusing {} at {}", family, join(checks, " and "),
                     join(figures)),
         is_new ? GoldenChange::Kind::kAdded : GoldenChange::Kind::kChanged);
  }

  void apply(const Case& subject, std::span<Result> results) const {
    for (Result& result : results) {
      apply_variance(store_, growth_limit(subject), result);
    }
  }

  void take_hashes(const Case& subject, const Measurements& measured) {
    for (const auto& entry : hashes_of(measured)) {
      const NewHash fresh{subject, entry.first, entry.second};
      const auto is_same = [&](const NewHash& other) {
        return other.subject.name == subject.name && other.which == fresh.which;
      };
      if (subject.hashes.contains(fresh.which) && subject.hashes.at(fresh.which) != fresh.value &&
          std::ranges::none_of(hashes, is_same)) {
        hashes.push_back(fresh);
        list(subject.name, fmt::format("{} hash in {}", fresh.which, subject.file.string()),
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

}  // namespace

std::optional<std::vector<GoldenChange>> accept_run(const std::vector<Case>& cases, Report& report,
                                                    const std::filesystem::path& folder,
                                                    const Acceptance& acceptance) {
  // Two updates of one folder must not lose each other's entries.
  std::optional<FileLock> lock;
  if (std::error_code ignored; acceptance.write && (std::filesystem::exists(folder, ignored) ||
                                                    report.passed() || acceptance.reason)) {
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
  if (!report.passed()) {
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
      replace_hash(hash.subject, hash.which, hash.value);
    }
  }
  return changes;
}

}  // namespace lockstep
