// CUDA's streams, events and graphs, each bound to one GPU.
#pragma once

#include <memory>

#include "engine/runtime/stream.h"

namespace lockstep::cuda {

/// Makes a GPU the calling thread's current one.
void select_gpu(int ordinal);

std::unique_ptr<Stream> make_gpu_stream(int ordinal);
std::unique_ptr<Event> make_gpu_event(int ordinal);

}  // namespace lockstep::cuda
