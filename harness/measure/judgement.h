// Whether values keep the bounds that the oracle derived for them.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "harness/measure/difference.h"

namespace lockstep {

namespace oracle {
struct Truth;
}

/// Both scores pass at 1 or below.
struct Judgement {
  double worst = 0;  ///< The largest error as a share of its bound; infinite for a wrong NaN.
  std::optional<double> rms;
  std::optional<std::string> node;  ///< In a model, the node that scored worst.
  std::optional<Mismatch> first;    ///< The first value outside its bound.

  bool holds() const { return worst <= 1 && rms.value_or(0) <= 1; }
  /// What went wrong, in one line.
  std::string complaint() const;

  /// Of a model's nodes, keeps the first that broke its bound, or else the one that came nearest.
  void keep_worse(const Judgement& other);
};

/// The RMS score means something only for independent zero-mean inputs, and 256 outputs or more.
Judgement judge(std::span<const float> values, const oracle::Truth& truth, bool random_inputs);

/// Of an error that oracle::derivative_error() gave. Empty if it is within the tolerance.
std::string derivative_complaint(double error);

}  // namespace lockstep
