// Lines an engine's trace up with the reference model.
#pragma once

#include "harness/check/section_reference.h"

namespace lockstep {

/// A section whose input and output the engine shows.
struct ShownSection {
  Section section;
  Rows input;  ///< Those of `from`, and then of `also_from`.
  Rows output;

  std::vector<float> input_values(const ReferenceModel& model) const;
};

/// By token of the trace. All are empty if the node has no values.
Rows rows_by_token(const Trace& trace, const TracedNode& node);

/// From each layer that the trace has to the next, and last to the logits. Tokens before
/// `first_checked` serve only as input. Empty if the trace has no layer.
std::vector<ShownSection> shown_layers(const ReferenceModel& model, const Trace& trace,
                                       int64_t first_checked);

/// From the tokens to the logits. Nothing if the trace has none, or another vocabulary.
std::optional<ShownSection> shown_logits(const ReferenceModel& model, const Trace& trace);

/// The node of a section that is the first to go wrong at one token. `trace` has the values of the
/// engine's nodes, whose names and order may be unlike ours, so they are matched by their values.
std::optional<Location> first_wrong_node(const ReferenceModel& model, const Trace& trace,
                                         const ShownSection& shown, int64_t token,
                                         const oracle::Rounding& rounding);

}  // namespace lockstep
