// What a backward pass is asked for.
#pragma once

#include <cstdint>

namespace lockstep {

enum class GradientsOf : uint8_t {
  kActivations,  ///< Each layer's input. A sequence's do not depend on the batch.
  kWeights,      ///< They are sums over the batch.
};

}  // namespace lockstep
