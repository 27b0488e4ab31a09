// Runs an op instance in another program, through a file that holds its guarded memory.
#pragma once

#include "harness/engines/process/protocol.h"

namespace lockstep {

OpResult run_in_process(const OpInstance& instance, int64_t batch, const Setup& setup,
                        EngineProcess& process, ThreadPool& pool);

/// As Engine::ggml_source().
std::optional<std::string> source_from_process(const OpInstance& batch,
                                               const std::filesystem::path& file,
                                               const Setup& setup, EngineProcess& process,
                                               ThreadPool& pool);

}  // namespace lockstep
