// An engine in a child process.
#pragma once

#include "harness/engines/process/protocol.h"

namespace lockstep {

/// `processes` and `pool` outlive it.
std::shared_ptr<Engine> make_process_engine(const Setup& setup, ProcessPool& processes,
                                            ThreadPool& pool);

}  // namespace lockstep
