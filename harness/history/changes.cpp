#include "harness/history/changes.h"

#include <algorithm>

#include <fmt/core.h>

namespace lockstep {

std::string EnvironmentChange::to_string() const {
  return fmt::format("{} {}: {} to {}", what, fact, before.empty() ? "none" : before,
                     after.empty() ? "none" : after);
}

int64_t Changes::count(ChangeKind kind) const {
  return std::ranges::count(changes, kind, &Change::kind);
}

int64_t Changes::regressions() const {
  return std::ranges::count(changes, true, &Change::regression);
}

}  // namespace lockstep
