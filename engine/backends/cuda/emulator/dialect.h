// The words of CUDA C++ that our kernels use, for the host's compiler.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#include "engine/backends/cuda/emulator/threads.h"

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local

namespace lockstep::emulator {

template <typename T>
struct alignas(2 * sizeof(T)) Two {
  T x;
  T y;
};

template <typename T>
struct alignas(4 * sizeof(T)) Quad {
  T x;
  T y;
  T z;
  T w;
};

/// The values that the lanes of `mask` bring, by lane.
template <typename T>
class Meeting {
 public:
  Meeting(unsigned mask, const T& own) : mask_(mask), offers_(meet_warp(mask, offer_of(own))) {}

  T operator[](unsigned lane) const {
    T value;
    std::memcpy(&value, offers_[lane].data(), sizeof(T));
    return value;
  }

  /// `step(result, value, lane)` for each lane in turn.
  template <typename Result, typename Step>
  Result fold(Result result, const Step& step) const {
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      result = (mask_ >> lane & 1U) != 0 ? step(result, (*this)[lane], lane) : result;
    }
    return result;
  }

 private:
  static Offer offer_of(const T& value) {
    static_assert(sizeof(T) <= sizeof(Offer));
    Offer offer{};
    std::memcpy(offer.data(), &value, sizeof(T));
    return offer;
  }

  unsigned mask_;
  const std::array<Offer, kLanes>& offers_;
};

}  // namespace lockstep::emulator

using float2 = lockstep::emulator::Two<float>;
using int2 = lockstep::emulator::Two<int>;
using uint2 = lockstep::emulator::Two<unsigned>;
using longlong2 = lockstep::emulator::Two<long long>;
using float4 = lockstep::emulator::Quad<float>;
using uint4 = lockstep::emulator::Quad<unsigned>;
using ushort4 = lockstep::emulator::Quad<unsigned short>;
using std::max;
using std::min;

inline longlong2 make_longlong2(long long x, long long y) {
  return {x, y};
}

inline void __syncthreads() {
  lockstep::emulator::meet_block();
}

inline void __syncwarp(unsigned mask = ~0U) {
  lockstep::emulator::meet_warp(mask, {});
}

template <typename T>
T __shfl_sync(unsigned mask, T value, unsigned source, unsigned width = 32) {
  const unsigned first = lockstep::emulator::lane() / width * width;
  return lockstep::emulator::Meeting(mask, value)[first + source % width];
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
  return __shfl_sync(mask, value, lockstep::emulator::lane() ^ distance);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
  const unsigned own = lockstep::emulator::lane();
  return __shfl_sync(mask, value, own >= distance ? own - distance : own);
}

inline unsigned __match_any_sync(unsigned mask, int own) {
  return lockstep::emulator::Meeting(mask, own).fold(
      0U, [&](unsigned lanes, int value, unsigned lane) {
        return lanes | (value == own ? 1U << lane : 0);
      });
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const unsigned alike = __match_any_sync(mask, static_cast<int>(vote));
  return vote ? alike : mask & ~alike;
}

inline int __reduce_add_sync(unsigned mask, int own) {
  return lockstep::emulator::Meeting(mask, own).fold(
      0, [](int sum, int value, unsigned) { return sum + value; });
}

inline int __reduce_min_sync(unsigned mask, int own) {
  return lockstep::emulator::Meeting(mask, own).fold(
      own, [](int least, int value, unsigned) { return min(least, value); });
}

inline int __reduce_max_sync(unsigned mask, int own) {
  return lockstep::emulator::Meeting(mask, own).fold(
      own, [](int most, int value, unsigned) { return max(most, value); });
}

inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  }
  return sum;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32U | low;
  unsigned picked = 0;
  for (unsigned place = 0; place < 4; ++place) {
    picked |= (bytes >> (selector >> (4 * place) & 7U) * 8 & 0xFFU) << (8 * place);
  }
  return picked;
}

inline int __popc(unsigned bits) {
  return std::popcount(bits);
}

inline int __ffs(unsigned bits) {
  return bits == 0 ? 0 : std::countr_zero(bits) + 1;
}

inline int __float_as_int(float value) {
  return std::bit_cast<int>(value);
}

inline float __int_as_float(int bits) {
  return std::bit_cast<float>(bits);
}

template <typename T>
T __ldcs(const T* address) {
  return *address;
}

/// One thread runs at a time.
inline void atomicAdd(unsigned long long* sum, unsigned long long term) {
  *sum += term;
}
