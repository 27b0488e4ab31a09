#include "engine/base/heartbeat.h"

#include <atomic>
#include <new>

#include <sys/mman.h>

namespace lockstep {
namespace {

using Counter = std::atomic<uint64_t>;

Counter& shared_counter() {
  static Counter* const kCounter = [] {
    void* page =
        ::mmap(nullptr, sizeof(Counter), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return page == MAP_FAILED ? throw std::bad_alloc() : new (page) Counter(0);
  }();
  return *kCounter;
}

}  // namespace

void heartbeat() {
  shared_counter().fetch_add(1, std::memory_order_relaxed);
}

uint64_t heartbeats() {
  return shared_counter().load(std::memory_order_relaxed);
}

}  // namespace lockstep
