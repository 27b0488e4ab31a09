// Stands in for the kernels' PTX. The file of this name in engine/ says what each function does.
#pragma once

#include "engine/backends/cuda/emulator/dialect.h"
#include "engine/base/small_vector.h"

namespace lockstep::cuda {

template <typename T>
using Four = SmallVector<T, 4>;

using emulator::cp_async;
using emulator::cp_async_commit;
using emulator::wait_for_prior_kernels;

template <typename T>
T* shared_memory() {
  return reinterpret_cast<T*>(emulator::dynamic_shared_memory());
}

inline void launch_dependents() {}

/// Reads it, so it must be allocated.
inline void prefetch(const void* address) {
  [[maybe_unused]] const std::byte first = *static_cast<const volatile std::byte*>(address);
}

/// Reads both ends, which so must be aligned and allocated.
inline void prefetch_weights(const void* start, uint32_t bytes) {
  const auto* first = static_cast<const volatile std::byte*>(start);
  for (const auto* piece : {first, first + bytes - sizeof(uint4)}) {
    [[maybe_unused]] const unsigned word = reinterpret_cast<const volatile uint4*>(piece)->x;
  }
}

inline void cp_async_weights(void* shared, const void* source) {
  cp_async(shared, source, sizeof(uint4));
}

template <int Pending>
void cp_async_wait() {
  emulator::cp_async_wait(Pending);
}

inline uint32_t mask_and_flip(uint32_t bits, uint32_t mask, uint32_t flip) {
  return (bits & mask) ^ flip;
}

inline Four<uint32_t> ldmatrix_x4(const void* row) {
  const unsigned lane = emulator::lane();
  const emulator::Meeting rows(~0U, bit_cast<Four<uint32_t>>(*static_cast<const uint4*>(row)));
  Four<uint32_t> words{};
  for (unsigned r = 0; r < 4; ++r) {
    words.values[r] = rows[lane / 4 + 8 * r].values[lane % 4];
  }
  return words;
}

inline Four<int32_t> mma_s8(uint4 rows, uint2 column, Four<int32_t> dots) {
  struct Fragments {
    Four<int32_t> rows;
    SmallVector<int32_t, 2> column;
  };
  const unsigned lane = emulator::lane();
  const emulator::Meeting all(
      ~0U, Fragments{bit_cast<Four<int32_t>>(rows), bit_cast<SmallVector<int32_t, 2>>(column)});
  for (unsigned i = 0; i < 4; ++i) {
    for (unsigned word = 0; word < 4; ++word) {
      const Fragments left = all[lane / 4 * 4 + word];
      const Fragments right = all[(lane % 4 * 2 + i % 2) * 4 + word];
      for (unsigned half = 0; half < 2; ++half) {
        dots.values[i] =
            __dp4a(left.rows.values[2 * half + i / 2], right.column.values[half], dots.values[i]);
      }
    }
  }
  return dots;
}

inline Four<int32_t> mma_s8(uint2 rows, uint32_t column, int32_t start) {
  return mma_s8(uint4{rows.x, rows.y, 0, 0}, uint2{column, 0}, {{start, start, start, start}});
}

}  // namespace lockstep::cuda
