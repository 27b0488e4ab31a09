// Joins the shards of a run into the report that the whole run would have given.
#pragma once

#include <filesystem>
#include <vector>

#include "harness/results/result.h"

namespace lockstep {

/// Throws an InputError, naming the folders, unless they are each shard of one run exactly once.
Report merge_shards(const std::vector<std::filesystem::path>& folders);

}  // namespace lockstep
