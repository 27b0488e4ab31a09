// An entry with the key "model".
#pragma once

#include "harness/cases/expansion.h"

namespace lockstep {

/// Its paths are relative to `folder`.
Expansion<ModelCase> model_entry(const JsonValue& entry, const std::filesystem::path& folder);

}  // namespace lockstep
