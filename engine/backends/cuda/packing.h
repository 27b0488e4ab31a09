// Moving quantised rows into the GPU's panels, on the host.
#pragma once

#include <cstddef>
#include <vector>

#include "engine/backends/cuda/panels.h"
#include "engine/tensor/shape.h"

namespace lockstep::cuda {

/// `rows` are some rows of a matrix of `type`, in GGUF's layout.
std::vector<std::byte> pack_panels(const TensorType& type, const std::vector<std::byte>& rows);

}  // namespace lockstep::cuda
