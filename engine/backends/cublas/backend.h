// `cublas`: matmuls through cuBLAS, at every batch size; all else as `cuda`.
#pragma once

#include "engine/runtime/backend.h"

namespace lockstep::cublas {

Backend make_backend(const RuntimeOptions& options);

}  // namespace lockstep::cublas
