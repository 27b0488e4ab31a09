// The protocol's file of operands: one token's share of each node, which becomes an op instance.
#pragma once

#include <filesystem>

#include "harness/engines/run.h"

namespace lockstep {

/// Null if the model's file has no such weight that we can read.
using WeightLookup = std::function<std::shared_ptr<const TensorSource>(const std::string& name)>;

/// In the order that they ran, and without their rows. Throws an InputError for a malformed file.
std::vector<CapturedNode> read_operands(const std::filesystem::path& path,
                                        const WeightLookup& weights, ThreadPool& pool);

}  // namespace lockstep
