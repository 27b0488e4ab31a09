// The checks that a result can fail, and a failure of one of them.
#pragma once

#include "harness/engines/run.h"
#include "harness/support/names.h"

namespace lockstep {

/// In alphabetical order, which is the order in which variances.json lists them.
enum class CheckKind : uint8_t {
  kBound,
  kDerivative,
  kDescent,
  kExact,
  kFinite,
  kFrozen,
  kGolden,
  kGrowth,
  kGuards,
  kHit,
  kLimit,
  kPlain,
  kPlan,
  kRepeat,
  kShift,
  kState,
  kVariance,
};

constexpr auto names_of(CheckKind /*kind*/) {
  return name_table("bound", "derivative", "descent", "exact", "finite", "frozen", "golden",
                    "growth", "guards", "hit", "limit", "plain", "plan", "repeat", "shift", "state",
                    "variance");
}

/// Something that went wrong in a run, and that no rounding explains.
struct Violation {
  CheckKind check = CheckKind::kBound;
  std::string message;
  /// The node at fault, or the one that wrote the cell which is. Without a node if it is the
  /// session.
  Location location;
  int32_t step = 0;
  ScriptEvent event;
};

}  // namespace lockstep
