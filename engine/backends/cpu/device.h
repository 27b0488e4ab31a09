// The host as a device, and further CPU devices, which share only its processor.
#pragma once

#include <memory>

#include "engine/base/thread_pool.h"
#include "engine/runtime/kernel.h"

namespace lockstep::cpu {

std::shared_ptr<Device> host_device();

/// As Backend::open_device. Each has buffers and streams of its own.
std::shared_ptr<Device> open_device(int ordinal, int copy);

/// The threads of a call that is running on a CPU device.
ThreadPool& pool_of(const KernelCall& call);

}  // namespace lockstep::cpu
