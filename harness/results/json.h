// results.json, and the form in which a worker hands over a case.
#pragma once

#include <string>

#include "harness/results/result.h"
#include "harness/support/json_text.h"

namespace lockstep {

/// The version, the compiler, the processor and so on.
JsonObject describe_machine();

std::string to_json(const Setup& setup);
std::string to_json(const ExplanationLink& link);
void from_json(const JsonValue& json, ExplanationLink& link);

/// One result a line.
std::string results_json(const Report& report);

Report read_results(const JsonValue& document);

/// On one line.
std::string pack_outcome(const Outcome& outcome);
Outcome unpack_outcome(const JsonValue& packed);

}  // namespace lockstep
