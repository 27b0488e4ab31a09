// Rebuilds a SumTree from answers to one question: how many terms are under the addition where two
// terms meet?
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <vector>

#include "engine/math/random.h"
#include "harness/probe/summation.h"

namespace lockstep {

/// Ends a search. The message is the reason, to follow "not known: ".
class UnknownOrder : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct TermPair {
  int64_t first = 0;
  int64_t second = 0;
};

/// Answers for many pairs at once, as that is cheaper than one by one.
using MeetingSizes = std::function<std::vector<int64_t>(std::span<const TermPair> pairs)>;

/// The canonical tree that fits every answer, and `spot_checks` further ones that it was not built
/// from. Throws UnknownOrder if there is none.
SumTree search_tree(int64_t terms, const MeetingSizes& ask, int64_t spot_checks,
                    math::Random& random);

}  // namespace lockstep
