// What says when a result was made, and by which program.
#pragma once

#include <string>

namespace lockstep {

/// "2026-12-25T14:32:27Z".
std::string utc_now();

/// A digest of this program's own file.
const std::string& build_digest();

}  // namespace lockstep
