// The keys and values of layer 0 follow from tokens and positions alone, so a token must see the
// same ones there in any two runs. That tells a fault of state from rounding.
#pragma once

#include "harness/outside/evaluation.h"

namespace lockstep {

struct CacheComplaint {
  std::string node;
  std::string op;
  std::string words;
};

/// Whether there is a cache among them to compare.
bool shows_cache(const Operands& operands);

std::optional<CacheComplaint> compare_caches(const Operands& plain, const Operands& eventful);

}  // namespace lockstep
