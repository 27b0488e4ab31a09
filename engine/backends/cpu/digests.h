// The host's side of Stream::digest_rows() and Stream::digest_cells().
#pragma once

#include <cstdint>

#include "engine/base/thread_pool.h"
#include "engine/tensor/view.h"

namespace lockstep::cpu {

void digest_rows(const TensorView& values, uint64_t* digests, ThreadPool& pool);
void digest_cells(const TensorView& cache, const TensorView& cells, uint64_t* digests,
                  ThreadPool& pool);

}  // namespace lockstep::cpu
