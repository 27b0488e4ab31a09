// Stored references. docs/cases.md describes the files.
//
//   digests/SUBJECT.json        the exact result of each case, for every machine and exact backend
//   baselines/ENVIRONMENT.json  what a bounded backend gave with one library on one processor
//   variances.json              the known variances
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/results/levels.h"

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
  std::optional<std::string> reason;  ///< For which it was last changed.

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

struct Variance {
  VarianceNote note;
  std::vector<CheckKind> checks;  ///< That it excuses.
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

}  // namespace lockstep
