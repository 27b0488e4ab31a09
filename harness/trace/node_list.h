// The `nodes` entry of a trace file's metadata: all that is said of a node but its numbers.
#pragma once

#include <string>
#include <vector>

#include "harness/trace/trace.h"

namespace lockstep {

std::string node_list_json(const std::vector<TracedNode>& nodes);

/// The nodes, without digests or values. `rows` is the trace whose tokens and outputs they cover.
std::vector<TracedNode> parse_node_list(const std::string& text, const Trace& rows);

/// The extents of a shape, as files hold them.
std::vector<int64_t> extents_of(const Shape& shape);

}  // namespace lockstep
