// Stored references: reading them, checking results against them, and updating them.
// docs/cases.md describes the files.
//
//   digests/SUBJECT.json        the exact result of each case, for every machine and exact backend
//   baselines/ENVIRONMENT.json  what a bounded backend gave with one library on one processor
//   variances.json              the known variances
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "harness/run/cases/case.h"
#include "harness/run/results/result.h"

namespace lockstep {

/// What a golden was made from. If either has changed, its digests say nothing.
struct Provenance {
  int64_t numerics = 0;
  std::string inputs;

  static Provenance of(const Measurements& measured);
  bool operator==(const Provenance& other) const = default;
};

struct Golden {
  Provenance provenance;
  std::string digest;
  std::optional<double> error;  ///< Relative to the float64 oracle.
  std::optional<std::vector<std::string>> layers;
  std::optional<std::string> reason;  ///< Why it was last changed.

  static Golden of(const Measurements& measured);
};

struct Baseline {
  /// Setups that gave the same bits.
  struct Group {
    std::string digest;
    std::optional<double> error;
    std::vector<std::string> setups;
    std::optional<double> drift;
    std::optional<std::string> reason;
    std::optional<double> gap;
    std::optional<double> envelope;
    std::optional<Fingerprint> fingerprint;
  };
  Provenance provenance;
  std::vector<Group> groups;
  /// Among the case's baselines of all environments, the one that was stored last has the highest.
  std::optional<int64_t> order;

  const Group* find(const Setup& setup) const;
  /// Replaces whatever the setup had.
  void record(const Setup& setup, const Measurements& measured,
              const std::optional<std::string>& reason);
};

struct BaselineSet {
  Facts facts;
  std::map<std::string, Baseline> cases;
};

/// A known variance: a failure of a bounded backend that someone has accepted, with a reason, at
/// the size that it had then.
struct Variance {
  VarianceNote note;
  std::vector<CheckKind> checks;  ///< The checks that it excuses.
  Levels levels;                  ///< The largest that its family had when it was recorded.
};

struct GoldenStore {
  std::map<std::string, std::map<std::string, Golden>> digests;      ///< By subject, then case.
  std::map<std::string, BaselineSet> baselines;                      ///< By environment.
  std::map<std::string, std::map<std::string, Variance>> variances;  ///< By case, then family.
  std::string digest;  ///< Of the files, as they were read.

  /// A folder that does not exist is empty.
  static GoldenStore read(const std::filesystem::path& folder);
  /// Each file is replaced atomically, and only if it has changed.
  void write(const std::filesystem::path& folder) const;

  /// Whether any golden or baseline is of the result's case.
  bool knows(const Result& result) const;
  const Golden* golden(const Result& result) const;
  const Baseline* baseline(const std::string& environment, const Result& result) const;
};

/// An exact result must match its golden, which must exist. A bounded one must match the baseline
/// of its environment if there is one. If not it is new, and its logits may be no further from the
/// nearest baseline's than rounding accounts for. Either fails if the store knows nothing of its
/// case, and so does a bounded result of a frozen case that has no baseline at all. `facts` are
/// those of its environment.
void check_golden(const GoldenStore& store, bool is_frozen, const Facts& facts, Result& result);

/// What the baseline of a bounded result says of it, or else the nearest baseline.
GoldenState baseline_state(const GoldenStore& store, const Facts& facts, const Result& result,
                           const Measurements& measured);

/// How a result is worse than that baseline; empty if it is not.
std::string worsening(const GoldenState& baseline, const Measurements& measured, double limit);

/// Holds the new results of one case to their nearest baseline: drift and error may be `limit`
/// times the largest that their family had there, or what rounding accounts for unless it is
/// `strict`.
void check_growth(double limit, bool strict, std::span<Result> results);

/// The family under which a variance is stored. A library goes by its file's name, so that it does
/// not matter where the command runs.
std::string variance_family(const Setup& setup);

/// If the store has a variance for the result's case and family, marks the result, excuses the
/// checks that it names, and adds the check `variance`: no figure has grown past `growth_limit`.
/// A forced core type that has none of its own takes its library's, as far as that can apply to it.
void apply_variance(const GoldenStore& store, double growth_limit, Result& result);

/// Whether a variance could cover all that failed: `limit`, a finite excess over the `bound`, or
/// runs that do not `repeat`. Nothing excuses an exact backend, a crash or a stray write.
bool is_excusable(const Result& result);

/// The variance that covers these results, which are those of one case and family with these
/// `limits`.
Variance variance_of(std::span<const Result> results, const Levels& limits,
                     const VarianceNote& note);

/// Keeps what an earlier variance excused and `variance` does not, with its reason.
void keep_earlier(Variance& variance, const Variance& earlier);

struct GoldenChange {
  /// A golden is renewed if it was of other inputs, or of another numerics version.
  enum class Kind : uint8_t { kAdded, kChanged, kRenewed, kRemoved };

  std::string case_name;
  std::string reference;  ///< "exact", a baseline's environment, a variance or a hash.
  Kind kind = Kind::kAdded;
  std::optional<double> error_before;
  std::optional<double> error_after;
  bool has_bits = true;  ///< False for a variance or a hash.
  std::optional<Movement> movement;

  bool is_exact() const;

  /// "toward the truth", "away from the truth", or that it cannot be said.
  std::string direction() const;
};

constexpr auto names_of(GoldenChange::Kind /*kind*/) {
  return name_table("added", "changed", "renewed", "removed");
}

/// How `golden update` treats a run. With a reason it also stores known variances, and new hashes
/// for frozen cases.
struct Acceptance {
  std::optional<std::string> reason;
  /// The checks that a new variance may excuse, beside `limit`.
  std::set<CheckKind> excuses;
  bool prune = false;  ///< Whether references that these cases do not need are removed.
  bool write = false;  ///< If not, it only says what would change, for results that fail too.
};

/// Takes a run that was compared with no goldens into those of `folder`. If failures remain that it
/// cannot accept, it changes nothing, gives nothing, and leaves them in the report.
std::optional<std::vector<GoldenChange>> accept_run(const std::vector<Case>& cases, Report& report,
                                                    const std::filesystem::path& folder,
                                                    const Acceptance& acceptance);

}  // namespace lockstep
