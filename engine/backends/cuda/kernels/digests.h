// The GPU's side of Stream::digest_rows() and Stream::digest_cells(), on the stream of `call`.
#pragma once

#include <cstdint>

#include "engine/runtime/kernel.h"

namespace lockstep::cuda {

void digest_rows(const KernelCall& call, const TensorView& values, uint64_t* digests);
void digest_cells(const KernelCall& call, const TensorView& cache, const TensorView& cells,
                  uint64_t* digests);

}  // namespace lockstep::cuda
