// The checks that a result can fail, and a failure of one of them.
#pragma once

#include "harness/engines/run.h"
#include "harness/support/names.h"

namespace lockstep {

/// In alphabetical order, which is the order in which variances.json lists them.
enum class CheckKind : uint8_t {
  kBound,
  kCeiling,
  kDerivative,
  kDescent,
  kEnvelope,
  kExact,
  kFinite,
  kFrozen,
  kGolden,
  kGrowth,
  kGuards,
  kHit,
  kLayer,
  kLimit,
  kMovement,
  kPlain,
  kPlan,
  kRepeat,
  kShift,
  kState,
  kVariance,
};

constexpr auto names_of(CheckKind /*kind*/) {
  return name_table("bound", "ceiling", "derivative", "descent", "envelope", "exact", "finite",
                    "frozen", "golden", "growth", "guards", "hit", "layer", "limit", "movement",
                    "plain", "plan", "repeat", "shift", "state", "variance");
}

/// Whether it limits the size of an error.
inline bool is_bound(CheckKind check) {
  return check == CheckKind::kBound || check == CheckKind::kLayer ||
         check == CheckKind::kEnvelope || check == CheckKind::kCeiling;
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
  double relative = 0;        ///< The size of the error there, if it was measured.
  int64_t column = 0;         ///< Of a wrong value in the token's row.
  bool is_of_inputs = false;  ///< Whether the node is right on its operands, and they are wrong.
};

}  // namespace lockstep
