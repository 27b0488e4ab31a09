// `blas`: matmuls through a CBLAS library, at every batch size; all else as `cpu`.
#pragma once

#include "engine/runtime/backend.h"

namespace lockstep::blas {

Backend make_backend(const RuntimeOptions& options);

/// Whether the library has a part in an op. It loads nothing.
bool calls_library(std::string_view op);

}  // namespace lockstep::blas
