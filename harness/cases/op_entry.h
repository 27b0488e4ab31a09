// An entry with the key "op".
#pragma once

#include "harness/cases/expansion.h"

namespace lockstep {

/// Its paths are relative to `folder`.
Expansion<OpCase> op_entry(const JsonValue& entry, const std::filesystem::path& folder);

}  // namespace lockstep
