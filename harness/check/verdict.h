// What a difference between two runs is. `sweep` and `explain` use the same words.
#pragma once

#include "harness/check/violation.h"

namespace lockstep {

/// From the mildest to the gravest. Those from kUnexplained on fail.
enum class Verdict : uint8_t {
  kIdentical,
  kRounding,
  kPrecision,
  kDifferent,    ///< No larger than rounding can be, but its origin could not be checked.
  kUnexplained,  ///< Larger than rounding can account for, though no node was shown to be wrong.
  kBug,
  kRace,
};

constexpr auto names_of(Verdict /*verdict*/) {
  return name_table("identical", "rounding", "precision", "different", "unexplained", "bug",
                    "race");
}

/// Of a run that has failed this check.
inline Verdict verdict_of(CheckKind failed) {
  if (failed == CheckKind::kEnvelope || failed == CheckKind::kCeiling) {
    return Verdict::kUnexplained;
  }
  return failed == CheckKind::kRepeat ? Verdict::kRace : Verdict::kBug;
}

}  // namespace lockstep
