// The reverse of read_entry(), so that a result can say what it asked.
#pragma once

#include "harness/cases/case.h"
#include "harness/support/json_text.h"

namespace lockstep {

/// The case's name and question, without its setups. Paths are absolute, and an input that came
/// from no regular file is written out.
JsonObject write_entry(const Case& subject);

}  // namespace lockstep
