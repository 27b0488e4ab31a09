// The figures of a result that limits, known variances and earlier runs hold it to.
#pragma once

#include <map>
#include <string>

#include "harness/results/result.h"

namespace lockstep {

/// By name, each only where it was measured:
///
///   drift, kl, flips, perplexity   against the family's smallest batch; the last as a share
///   error                          against float64
///   bound                          the larger of the two scores
using Levels = std::map<std::string, double>;

Levels levels_of(const Measurements& measured);

/// Keeps the larger of each.
void raise_to(Levels& levels, const Levels& others);

/// How many times larger a figure may become, unless a case or a flag says otherwise.
inline constexpr double kUsualGrowthLimit = 1.5;

/// Anything is growth from zero: bits that agreed no longer do.
inline bool has_grown(double before, double after, double limit) {
  return !(after <= limit * before);
}

/// "drift grew from 1.20e-07 to 3.10e-06".
std::string describe_move(const std::string& figure, double before, double after);

/// The same for each figure that has grown past `limit`; empty if none has.
std::string describe_growth(const Levels& before, const Levels& after, double limit);

/// "0" for nothing at all, so that it cannot be taken for something tiny.
std::string small_number(double value);

/// A count as one, and anything else as a small number.
std::string level_text(const std::string& figure, double value);

}  // namespace lockstep
