// `cuda`: our own kernels on the GPU, with the bits of `cpu`.
#pragma once

#include "engine/runtime/backend.h"

namespace lockstep::cuda {

Backend make_backend(const RuntimeOptions& options);

}  // namespace lockstep::cuda
