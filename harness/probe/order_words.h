// An order of summation in a few words.
#pragma once

#include <string>

#include "harness/probe/summation.h"

namespace lockstep {

/// Says no more than the tree shows, and may say less: compare trees, not words.
///
/// - Of n "interleaved sums", term i goes to sum i mod n; with "runs of r", to sum i / r mod n.
/// - "Panels" are ranges of terms, each summed by itself.
/// - Sums and panels are joined first to last, unless the words say how. "Joined pairwise" is any
///   balanced tree, whichever sums it pairs.
/// - What fits no pattern is "an irregular tree of depth 12".
std::string order_words(const SumTree& tree);

}  // namespace lockstep
