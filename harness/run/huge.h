// Tensors that reach past element 2^31, where a 32-bit offset goes wrong. Both layouts hold a small
// problem, so the oracle has no more to do than usual.
#pragma once

#include <memory>

#include "harness/run/staged.h"

namespace lockstep {

/// How many copies of this many values pass element 2^31.
int64_t copies_past_32_bits(int64_t values);

/// Layout::kFar: the first axis has so long a stride that its last index lies past element 2^31.
std::unique_ptr<Staging> stage_far(const TensorType& type, bool transposed, int64_t batch,
                                   Device& device, Stream& stream);

/// Layout::kRepeated: one piece, in which the tensor follows itself `copies` times along its first
/// axis. Inspection gives the last copy that differs from the first, if any does.
std::unique_ptr<Staging> stage_repeated(const TensorType& type, int64_t copies, Device& device,
                                        Stream& stream);

}  // namespace lockstep
