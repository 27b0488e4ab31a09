// `cpu`: our own kernels, exact on every instruction set and thread count.
#pragma once

#include "engine/runtime/backend.h"

namespace lockstep::cpu {

Backend make_backend(const RuntimeOptions& options);

}  // namespace lockstep::cpu
