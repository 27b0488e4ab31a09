// What a card offers this program's kernels. It chooses their tiles, and so never a bit.
#pragma once

#include "engine/backends/cuda/device.h"

namespace lockstep::cuda {

struct Card {
  int64_t processors;
  size_t shared_bytes;  ///< The most for one block of threads.
  bool starts_early;    ///< Whether our code on it awaits earlier kernels by itself.
};

/// The card must be the current one.
Card examine_kernels_on(int ordinal);

/// The card of a call's stream.
const Card& card_of(const KernelCall& call);

/// Whether this program holds code that the current card can run.
cudaError_t probe_kernels();

}  // namespace lockstep::cuda
