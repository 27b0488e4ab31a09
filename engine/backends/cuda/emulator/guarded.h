// Memory that ends at a page that faults, so that an overrun stops the program.
#pragma once

#include <cstddef>
#include <new>

#include <sys/mman.h>

namespace lockstep::emulator {

class GuardedMemory {
 public:
  /// Rounded up to the GPU's alignment.
  explicit GuardedMemory(size_t bytes)
      : bytes_((bytes + kAlignment - 1) / kAlignment * kAlignment),
        mapped_((bytes_ + kGuard - 1) / kGuard * kGuard + kGuard),
        start_(
            ::mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (start_ == MAP_FAILED) {
      throw std::bad_alloc();
    }
    ::mprotect(end(), kGuard, PROT_NONE);
  }
  ~GuardedMemory() { ::munmap(start_, mapped_); }
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;

  std::byte* begin() const { return end() - bytes_; }
  std::byte* end() const { return static_cast<std::byte*>(start_) + mapped_ - kGuard; }

 private:
  static constexpr size_t kAlignment = 256;
  static constexpr size_t kGuard = 64 << 10;

  size_t bytes_;
  size_t mapped_;
  void* start_;
};

}  // namespace lockstep::emulator
