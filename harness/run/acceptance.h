// What `golden update` makes of a run: goldens and baselines, and with a reason also known
// variances and new hashes for frozen cases.
#pragma once

#include "harness/cases/case.h"
#include "harness/golden/update.h"

namespace lockstep {

struct Acceptance {
  std::optional<std::string> reason;
  /// The checks that a new variance may excuse, beside `limit`.
  std::set<CheckKind> excuses;
  bool prune = false;  ///< Whether references that these cases do not need are removed.
  bool write = false;  ///< If not, it only says what would change.
};

/// Takes a run that was compared with no goldens into those of `folder`. If failures remain that it
/// cannot accept, it changes nothing, gives nothing, and leaves them in the report.
std::optional<std::vector<GoldenChange>> accept_run(const std::vector<Case>& cases, Report& report,
                                                    const std::filesystem::path& folder,
                                                    const Acceptance& acceptance);

}  // namespace lockstep
