// CUDA's streams, events and graphs, each bound to one card.
#pragma once

#include <memory>

#include "engine/runtime/stream.h"

namespace lockstep::cuda {

/// Makes a card the calling thread's current one.
void select_card(int ordinal);

std::unique_ptr<Stream> make_gpu_stream(int ordinal);
std::unique_ptr<Event> make_gpu_event(int ordinal);

}  // namespace lockstep::cuda
