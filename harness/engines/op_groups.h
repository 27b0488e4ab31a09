// What running an op instance has in common, whichever engine computes it.
#pragma once

#include "harness/engines/run.h"
#include "harness/ops/guarded_image.h"

namespace lockstep {

/// Gives the output of a group's rows, and adds its kernels and stray writes to `result`, in which
/// the group starts at `first_row`.
using GroupRunner = std::function<std::vector<float>(
    const OpInstance& instance, const BatchGroup& group, int64_t first_row, OpResult& result)>;

OpResult run_groups(const OpInstance& instance, int64_t batch, const GroupRunner& run_group);

/// Whether the output lies over an operand.
bool is_in_place(const OpInstance& instance);
/// The rows of an operand that a group sees.
Tensor content_for(const Operand& operand, const BatchGroup& group);

/// Each says in `stray_write` what a kernel should not have written.
void inspect_input(size_t index, const Inspection& found, const Tensor& content,
                   std::string& stray_write);
std::vector<float> inspect_output(const Inspection& found, std::string& stray_write);

/// Of an op that writes to a cache: the rows of its tokens in what it has made of that cache. If it
/// has changed any other cell, that is said in `stray_write`, which may be null.
std::vector<float> written_rows(const OpInstance& instance, std::vector<float> cache,
                                std::string* stray_write);

}  // namespace lockstep
