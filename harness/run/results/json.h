// results.json, and the form in which a worker hands over a case.
#pragma once

#include <string>

#include "harness/run/results/result.h"
#include "harness/support/json.h"

namespace lockstep {

/// The version, the compiler, the processor and so on.
Json describe_machine();

void to_json(Json& json, const Setup& setup);
void to_json(Json& json, const ExplanationLink& link);
void read_value(const JsonValue& json, ExplanationLink& link);

/// One result a line.
std::string results_json(const Report& report);

Report read_results(const JsonValue& document);

Json pack_outcome(const Outcome& outcome);
Outcome unpack_outcome(const JsonValue& packed);

// Goldens and nights have these too.

template <typename Visit>
void fields(Visit& visit, Fingerprint& fingerprint) {
  visit("tolerance", fingerprint.tolerance);
  visit("perplexity", fingerprint.perplexity);
  visit("predictions", fingerprint.predictions);
  visit("precision", fingerprint.precision);
  visit("sketch", fingerprint.sketch);
}

template <typename Visit>
void fields(Visit& visit, Movement& movement) {
  visit("relative", movement.relative);
  visit("tolerance", movement.tolerance);
  visit("perplexity_before", movement.perplexity_before);
  visit("perplexity_after", movement.perplexity_after);
  visit("loss_tolerance", movement.loss_tolerance);
  visit("precision_change", movement.precision_change);
}

}  // namespace lockstep
