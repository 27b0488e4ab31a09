// An explanation in words: one screen, with the answer first.
#pragma once

#include "harness/explain/explanation.h"

namespace lockstep {

using Lines = std::vector<std::string>;

struct Finding {
  std::string label;
  Lines lines;
};

std::string headline(const Explanation& explanation);
std::vector<Finding> findings(const Explanation& explanation);

/// Both, wrapped for a terminal.
std::string explanation_text(const Explanation& explanation);

// The findings of remedies.cpp. Each gives no line where it has nothing to say.

Lines switch_lines(const Explanation& found);
Lines workaround_lines(const Explanation& found);
Lines reproducer_lines(const Explanation& found);

// Phrases that the headline and the findings share.

/// Two significant digits: "3.1e-07", "0.031", "31,000".
std::string figure(double value);
/// "side A", "side B" or "both sides".
std::string sides_phrase(const Both<bool>& sides);
/// "position 3", "position 3 of sequence 1", or for an op "row 3".
std::string token_phrase(const Explanation& explanation, int32_t sequence, int32_t position);
/// "blk.0.attn_q, position 3".
std::string location_phrase(const Explanation& explanation, const Location& location);
/// "3 of 100 runs".
std::string odd_runs_phrase(const RepeatCount& count);
/// "fusion=off and streams=off".
std::string switches_phrase(const SwitchReport& report);

}  // namespace lockstep
