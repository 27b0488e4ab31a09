// How an op's output may share memory with an input: the first, or the op's kAliasedInput.
#pragma once

#include <cstdint>

namespace lockstep {

enum class Aliasing : uint8_t {
  kNever,
  kAllowed,  ///< Every kernel works in place as well.
  kAlways,   ///< The first input is state, which the op updates.
};

}  // namespace lockstep
