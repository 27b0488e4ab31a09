// A sweep kept as a case file, with the hashes of its model and its tokens.
#pragma once

#include "harness/cases/case.h"

namespace lockstep {

/// Writes the case to its file. Paths that were given as relative ones lead from there.
void write_frozen(const Case& subject);

/// Puts `fresh` in place of a hash in a case's file, and changes nothing else in it.
void replace_hash(const Case& subject, const std::string& which, const std::string& fresh);

}  // namespace lockstep
