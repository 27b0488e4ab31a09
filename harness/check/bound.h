// Whether values keep the bounds that the oracle derived for them.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "harness/trace/difference.h"

namespace lockstep {

namespace oracle {
struct Truth;
}

/// Both scores pass at 1 or below.
struct BoundScore {
  double worst = 0;  ///< The largest error as a share of its bound; infinite for a wrong NaN.
  std::optional<double> rms;
  std::optional<std::string> node;  ///< In a model, the node that scored worst.
  std::optional<Mismatch> first;    ///< The first value outside its bound.
  /// Of an op case on random inputs, in an engine that declares none: the class that fits it.
  std::optional<std::string> precision;
  std::string remark;  ///< What a failure's message starts with.

  bool holds() const { return worst <= 1 && rms.value_or(0) <= 1; }
  /// What went wrong, in one line. Empty if nothing did.
  std::string failure() const;

  /// Of a model's nodes, keeps the first that broke its bound, or else the one that came nearest.
  void keep_worse(const BoundScore& other);
};

/// The RMS score means something only for independent zero-mean inputs, and for so many values.
inline constexpr int64_t kFewestForRms = 256;

/// It has an RMS score only for `random_inputs`.
BoundScore score(std::span<const float> values, const oracle::Truth& truth, bool random_inputs);

/// On any inputs, and for any number of values. Zero unless they are long sums.
double rms_score(std::span<const float> values, const oracle::Truth& truth);

/// Of an error that oracle::derivative_error() gave. Empty if it is within the tolerance.
std::string derivative_failure(double error);

}  // namespace lockstep
