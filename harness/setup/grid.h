// A list of values for some axes, standing for every combination of them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/setup/setup.h"

namespace lockstep {

class BackendRegistry;

/// Besides its values, `backend` and `isa` take "all". `batch` takes "all", every token at once,
/// and "edges"; those two depend on the case, and stay words until it runs. So does the "all" of
/// `blas-core`, which depends on the processor: a grid is the same on every machine.
class Grid {
 public:
  struct Point {
    Setup setup;  ///< Without a batch.
    std::vector<std::string> batches;
  };

  /// The one setup, with what only the registry knows checked.
  static Grid of(const Setup& setup, const BackendRegistry& registry);

  /// Checks the values. Throws an InputError, to which the caller adds where they stood.
  void set(const std::string& axis, const std::vector<std::string>& values,
           const BackendRegistry& registry);

  /// This grid with the axes that `other` has replaced by them.
  Grid overridden_by(const Grid& other) const;

  bool has(const std::string& axis) const { return values_.contains(axis); }

  const std::map<std::string, std::vector<std::string>>& lists() const { return values_; }

  /// In the order of Setup::choices().
  std::vector<std::string> listed_axes() const;

  bool has_our_engine() const;

  /// The usual batch, if it has no list of them.
  std::vector<std::string> batches() const;

  /// Earlier axes of the table vary more slowly.
  std::vector<Point> points() const;

  /// Puts the values that an engine has shown to be its own back in place of their references.
  /// `in_effect` are the setups of all this grid's results.
  void reveal_declared_values(const std::vector<Setup>& in_effect);

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

}  // namespace lockstep
