// The oracle is built for any processor, and its two hot loops use the widest vectors of this one.
#pragma once

#include <type_traits>

namespace lockstep::oracle {

/// The doubles in a vector.
template <int Count>
using Lanes = std::integral_constant<int, Count>;

#ifdef __x86_64__
template <typename Body>
[[gnu::target("avx512f,fma"), gnu::flatten]] void with_avx512(const Body& body) {
  body(Lanes<8>{});
}

template <typename Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(const Body& body) {
  body(Lanes<4>{});
}
#endif

/// Calls `body(lanes)`, compiled for the instruction set that has so many.
template <typename Body>
void with_widest_vectors(const Body& body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) {
    return with_avx512(body);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return with_avx2(body);
  }
#endif
  body(Lanes<2>{});
}

}  // namespace lockstep::oracle
