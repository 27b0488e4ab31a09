#include "engine/backends/cpu/simd/avx2.h"

#include "engine/backends/cpu/simd/make_routines.h"

namespace lockstep::cpu {

constinit const Routines kAvx2Routines = make_routines<Avx2>("avx2", AllBlocks{});

}  // namespace lockstep::cpu
