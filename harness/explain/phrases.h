// The parts of sentences that an explanation's headline and findings share.
#pragma once

#include <string>
#include <vector>

#include "harness/explain/explanation.h"

namespace lockstep {

/// Two significant digits: "3.1e-07", "0.031", "31,000".
std::string figure(double value);

/// "a", "a and b", "a, b and c".
std::string listed(const std::vector<std::string>& words);

/// "1 node", "1,024 nodes".
std::string counted(int64_t count, std::string_view noun);

/// "side A", "side B" or "both sides".
std::string sides_phrase(const Both<bool>& sides);

/// "position 3", "position 3 of sequence 1", or for an op "row 3".
std::string token_phrase(const Explanation& explanation, int32_t sequence, int32_t position);

/// "blk.0.attn_q, position 3".
std::string location_phrase(const Explanation& explanation, const Location& location);

/// "3 of 100 runs".
std::string odd_runs_phrase(const RepeatCount& count);

}  // namespace lockstep
