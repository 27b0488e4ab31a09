#include "engine/backends/cpu/simd/avx512.h"

#include "engine/backends/cpu/simd/make_routines.h"

namespace lockstep::cpu {

constinit const Routines kAvx512Routines = make_routines<Avx512>("avx512", AllBlocks{});

}  // namespace lockstep::cpu
