#include "engine/backends/cuda/emulator/threads.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <span>
#include <vector>

#include "engine/backends/cuda/emulator/guarded.h"

thread_local dim3 threadIdx;
thread_local dim3 blockIdx;
thread_local dim3 blockDim;
thread_local dim3 gridDim;

/// Leaves this stack in `*from`, and goes on with `to`. swapcontext() would make a system call.
extern "C" void lockstep_switch_stack(void** from, void* to);
asm(R"(
  .text
lockstep_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace lockstep::emulator {
namespace {

constexpr size_t kMostThreads = 1024;
constexpr size_t kStackBytes = (128 << 10) + 64;  // Not all in one set of the cache.
constexpr size_t kMostSharedBytes = 228 << 10;
constexpr size_t kCopyBytes = 16;
constexpr int kNanByte = 0xFF;

void require(bool condition, const char* complaint) {
  if (!condition) {
    std::fprintf(stderr, "emulator: %s\n", complaint);
    std::abort();
  }
}

struct Copy {
  void* to;
  const void* from;
  int bytes;
};

struct Thread {
  enum State { kReady, kAtWarp, kAtBlock, kDone };

  void* stack = nullptr;
  State state = kReady;
  unsigned mask = 0;
  bool awaited = false;
  std::vector<Copy> copies;
  std::deque<std::vector<Copy>> batches;
};

struct Block {
  GuardedMemory stacks{kMostThreads * kStackBytes};
  GuardedMemory shared{kMostSharedBytes};
  std::byte* shared_start = nullptr;
  std::vector<Thread> threads{kMostThreads};
  const std::function<void()>* kernel = nullptr;
  void* scheduler = nullptr;
  unsigned running = 0;
  std::array<Offer, kLanes> offered;
  std::array<Offer, kLanes> given;
};

Block& block() {
  thread_local Block one;
  return one;
}

Thread& thread() {
  return block().threads[block().running];
}

void pause(Thread::State state) {
  thread().state = state;
  lockstep_switch_stack(&thread().stack, block().scheduler);
}

void thread_main() {
  (*block().kernel)();
  require(thread().awaited, "a thread never awaited the earlier kernels");
  require(
      thread().copies.empty() && std::ranges::all_of(thread().batches, &std::vector<Copy>::empty),
      "a thread ended with copies on their way");
  thread().batches.clear();
  pause(Thread::kDone);
}

/// As if lockstep_switch_stack() had been called at the start of thread_main().
void prepare_thread(size_t index) {
  constexpr int kSavedRegisters = 6;
  void** stack = reinterpret_cast<void**>(block().stacks.begin() + (index + 1) * kStackBytes) - 8;
  stack[kSavedRegisters] = reinterpret_cast<void*>(thread_main);
  Thread& fresh = block().threads[index];
  fresh.stack = static_cast<void*>(stack);
  fresh.state = Thread::kReady;
  fresh.awaited = false;
}

/// Lets the lanes of one meeting go on. False if no lane waits for its warp.
bool end_meeting(std::span<Thread> lanes) {
  bool waiting = false;
  for (const Thread& first : lanes) {
    if (first.state != Thread::kAtWarp) {
      continue;
    }
    waiting = true;
    const unsigned mask = first.mask;
    bool complete = true;
    for (unsigned lane = 0; lane < lanes.size(); ++lane) {
      complete &= (mask >> lane & 1U) == 0 ||
                  (lanes[lane].state == Thread::kAtWarp && lanes[lane].mask == mask);
    }
    if (complete) {
      block().given = block().offered;
      for (unsigned lane = 0; lane < lanes.size(); ++lane) {
        lanes[lane].state = (mask >> lane & 1U) != 0 ? Thread::kReady : lanes[lane].state;
      }
      return true;
    }
  }
  require(!waiting, "some lanes wait for others that never come");
  return false;
}

unsigned in_order(Order order, unsigned index, unsigned count) {
  return order == Order::kForwards ? index : count - 1 - index;
}

/// Until all its lanes wait for the block, or are done.
void run_warp(unsigned first, unsigned lanes, Order order) {
  Block& own = block();
  do {
    for (unsigned lane = 0; lane < lanes; ++lane) {
      own.running = first + in_order(order, lane, lanes);
      if (const Thread& next = own.threads[own.running]; next.state == Thread::kReady) {
        threadIdx = {own.running % blockDim.x, own.running / blockDim.x, 0};
        lockstep_switch_stack(&own.scheduler, next.stack);
      }
    }
  } while (end_meeting(std::span(own.threads).subspan(first, lanes)));
}

void run_block(Order order) {
  const unsigned count = blockDim.x * blockDim.y;
  const unsigned warps = (count + kLanes - 1) / kLanes;
  const std::span<Thread> threads = std::span(block().threads).first(count);
  std::memset(block().shared_start, kNanByte, block().shared.end() - block().shared_start);
  for (size_t index = 0; index < count; ++index) {
    prepare_thread(index);
  }
  while (true) {
    for (unsigned warp = 0; warp < warps; ++warp) {
      const unsigned first = in_order(order, warp, warps) * kLanes;
      run_warp(first, std::min(kLanes, count - first), order);
    }
    const auto done = std::ranges::count(threads, Thread::kDone, &Thread::state);
    if (done == count) {
      return;
    }
    require(done == 0, "some threads wait at a barrier that others have skipped");
    for (Thread& each : threads) {
      each.state = Thread::kReady;
    }
  }
}

}  // namespace

void run_grid(const cudaLaunchConfig_t& launch, Order order, const std::function<void()>& kernel) {
  constexpr unsigned kFewBlocks = 3;
  const size_t threads = size_t{launch.blockDim.x} * launch.blockDim.y;
  require(launch.gridDim.x > 0 && threads > 0 && threads <= kMostThreads &&
              launch.dynamicSmemBytes < kMostSharedBytes,
          "no GPU takes this launch");
  block().kernel = &kernel;
  block().shared_start = block().shared.end() - (launch.dynamicSmemBytes + 15) / 16 * 16;
  blockDim = launch.blockDim;
  gridDim = order == Order::kForwards ? launch.gridDim.x : std::min(launch.gridDim.x, kFewBlocks);
  for (unsigned index = 0; index < gridDim.x; ++index) {
    blockIdx = {in_order(order, index, gridDim.x), 0, 0};
    run_block(order);
  }
}

unsigned lane() {
  return block().running % kLanes;
}

void meet_block() {
  pause(Thread::kAtBlock);
}

const std::array<Offer, kLanes>& meet_warp(unsigned mask, const Offer& offer) {
  block().offered[lane()] = offer;
  thread().mask = mask;
  pause(Thread::kAtWarp);
  return block().given;
}

std::byte* dynamic_shared_memory() {
  return block().shared_start;
}

void cp_async(void* shared, const void* source, int bytes) {
  require(
      (reinterpret_cast<uintptr_t>(shared) | reinterpret_cast<uintptr_t>(source)) % kCopyBytes ==
              0 &&
          static_cast<size_t>(bytes) <= kCopyBytes && shared >= block().shared_start,
      "a copy is misaligned, too long, or not to shared memory");
  std::memset(shared, kNanByte, kCopyBytes);
  thread().copies.push_back({shared, source, bytes});
}

void cp_async_commit() {
  thread().batches.emplace_back().swap(thread().copies);
}

void cp_async_wait(size_t pending) {
  for (auto& batches = thread().batches; batches.size() > pending; batches.pop_front()) {
    for (const Copy& copy : batches.front()) {
      std::memset(copy.to, 0, kCopyBytes);
      std::memcpy(copy.to, copy.from, copy.bytes);
    }
  }
}

void wait_for_prior_kernels() {
  thread().awaited = true;
}

}  // namespace lockstep::emulator
