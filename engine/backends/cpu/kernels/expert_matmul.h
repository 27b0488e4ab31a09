// expert_matmul by way of a matmul kernel, which `blas` uses too.
#pragma once

#include "engine/runtime/kernel.h"

namespace lockstep::cpu {

/// Gathers each expert's tokens, and calls `matmul` on them. It keeps that kernel's guarantee and
/// downcast, and has "expert_" before "matmul" in its name.
Kernel by_expert(const Kernel& matmul);

}  // namespace lockstep::cpu
