// The passes that make a plan, in the order in which they run.
#pragma once

#include "engine/runtime/plan.h"

namespace lockstep {

/// Makes the slots and segments: a step for each node or part of one, and a transfer wherever a
/// device lacks a value.
void assign_devices(Plan& plan, const Runtime& runtime, Device& host);

/// Sets each step's dispatch and scratch.
void choose_kernels(Plan& plan, Runtime& runtime);

/// The most scratch that any of a step's kernels needs in production.
int64_t most_scratch(const Plan& plan, const Step& step, Stream& stream);

/// Groups consecutive steps for which their backend has one kernel.
void fuse_steps(Plan& plan, Runtime& runtime, const NodeFilter& kept);

/// Finds the regions: matmuls of one value, such as Q, K and V, and what follows each alone.
void assign_streams(Plan& plan);

/// Chooses the weights to keep dequantised, in the graph's order, while `budget` lasts.
void choose_dequantised(Plan& plan, int64_t budget);

/// Sets the offsets, the arena sizes and which steps run in place. With `reuse`, a result's memory
/// is free after its last reader. Inputs, state and the output keep theirs throughout.
void assign_memory(Plan& plan, bool reuse);

/// Makes each segment wait for those of other devices that touch the same bytes before it.
void add_waits(Plan& plan);

/// Throws a std::logic_error if a value is overwritten before it is read, if a kernel's output
/// overlaps an input other than as its op declares, or if two streams of a region meet in memory.
void check_memory(const Plan& plan);

}  // namespace lockstep
