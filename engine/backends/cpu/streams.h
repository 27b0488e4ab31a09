// The streams of CPU devices. The host's works on the caller's thread, and is done on return. A
// queued one has a thread of its own, so copies and waits between such devices are as real as those
// between GPUs.
#pragma once

#include <memory>

#include "engine/base/thread_pool.h"
#include "engine/runtime/stream.h"

namespace lockstep::cpu {

std::unique_ptr<Stream> make_host_stream(ThreadPool& pool);

std::unique_ptr<Stream> make_queued_stream(int threads);
std::unique_ptr<Event> make_queued_event();

}  // namespace lockstep::cpu
