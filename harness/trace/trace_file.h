// Traces as safetensors files, in the layout that docs/reference/traces.md gives.
#pragma once

#include <filesystem>

#include "harness/trace/trace.h"

namespace lockstep {

/// Writes atomically; the same trace gives the same bytes. Refuses a trace that could not be lined
/// up with another: one that has a node's name, or a sequence and position, twice.
void write_trace(const Trace& trace, const std::filesystem::path& path);

/// Other engines write traces too, so everything is checked. Digests that the file leaves out are
/// computed from the values. A node's `row_shape` has no axes if the file does not give it.
Trace read_trace(const std::filesystem::path& path);

}  // namespace lockstep
