#include "engine/base/float_mode.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace lockstep {

void set_float_mode() {
#if defined(__x86_64__)
  constexpr unsigned kDefaultMode = 0x1F80;
  constexpr unsigned kStatusFlags = 0x3F;
  if ((_mm_getcsr() & ~kStatusFlags) != kDefaultMode) {
    _mm_setcsr(kDefaultMode);
  }
#else
  std::fesetenv(FE_DFL_ENV);
#endif
}

}  // namespace lockstep
