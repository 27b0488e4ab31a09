#include "engine/backends/cpu/host_memory.h"

#include <cstdlib>

#include <sys/mman.h>

#include "engine/base/machine.h"
#include "engine/base/portable.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kLarge = 4 * kHugePage;

Buffer from_heap(int64_t bytes) {
  return {static_cast<std::byte*>(std::aligned_alloc(kAlignment, bytes)),
          [](std::byte* data) { std::free(data); }};
}

/// In huge pages, which go back to the system when freed. Sessions of many sizes come and go, and
/// the heap would keep the holes that they leave resident.
Buffer mapped(int64_t bytes) {
  const int64_t span = bytes + kHugePage;
  void* start = ::mmap(nullptr, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return nullptr;
  }
  const auto address = reinterpret_cast<int64_t>(start);
  std::byte* aligned = static_cast<std::byte*>(start) + (round_up(address, kHugePage) - address);
  ::madvise(aligned, bytes, MADV_HUGEPAGE);
  return {aligned, [=](std::byte* /*data*/) { ::munmap(start, span); }};
}

}  // namespace

Buffer allocate_host_memory(int64_t bytes) {
  const int64_t size = round_up(max64(bytes, 1), kAlignment);
  if (size < kLarge) {
    return from_heap(size);
  }
  // Linux grants more than it has, and kills the process when the pages are touched.
  return size <= available_memory() ? mapped(size) : nullptr;
}

Buffer WeightArena::allocate(int64_t bytes) {
  constexpr int64_t kSmallest = int64_t{32} << 10;
  constexpr int64_t kBlockBytes = 8 * kLarge;
  if (bytes < kSmallest || bytes >= 2 * kLarge) {
    return allocate_host_memory(bytes);
  }
  const std::lock_guard lock(mutex_);
  std::shared_ptr<std::byte> block = block_.lock();
  if (!block || used_ + bytes > kBlockBytes) {
    block_ = block = mapped(kBlockBytes);
    used_ = 0;
  }
  if (!block) {
    return nullptr;
  }
  std::byte* start = block.get() + used_;
  used_ += round_up(bytes, kAlignment);
  return {start, [block](std::byte* /*data*/) mutable { block.reset(); }};
}

}  // namespace lockstep::cpu
