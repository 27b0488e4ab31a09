// The host as a device: its stream is the thread pool, and work on it is done on return.
#pragma once

#include <memory>

#include "engine/base/thread_pool.h"
#include "engine/runtime/kernel.h"

namespace lockstep::cpu {

std::shared_ptr<Device> host_device();

/// The threads of a call on the host.
ThreadPool& pool_of(const KernelCall& call);

}  // namespace lockstep::cpu
