#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "engine/backends/cuda/emulator/guarded.h"
#include "engine/backends/cuda/emulator/threads.h"

namespace lockstep::emulator {
namespace {

// An H100's, but for its memory.
constexpr int kSmCount = 132;
constexpr int kSharedBytes = 227 << 10;
constexpr size_t kMemoryBytes = size_t{4} << 30U;

thread_local cudaGraph_t recording = nullptr;

cudaError_t submit(std::function<void()> work) {
  recording != nullptr ? recording->push_back(std::move(work)) : work();
  return cudaSuccess;
}

class Allocations {
 public:
  void* add(size_t bytes) {
    auto memory = std::make_unique<GuardedMemory>(bytes);
    const std::lock_guard lock(mutex_);
    return by_address_.emplace(memory->begin(), std::move(memory)).first->first;
  }

  void remove(void* address) {
    const std::lock_guard lock(mutex_);
    by_address_.erase(address);
  }

 private:
  std::mutex mutex_;
  std::map<void*, std::unique_ptr<GuardedMemory>> by_address_;
};

/// Never destroyed, since static objects may still free their buffers.
Allocations& allocations() {
  static auto* const kAll = new Allocations;
  return *kAll;
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> kernel) {
  static const Order kOrder =
      std::getenv("LOCKSTEP_EMULATE_BACKWARDS") != nullptr ? Order::kBackwards : Order::kForwards;
  return submit([config, kernel = std::move(kernel)] { run_grid(config, kOrder, kernel); });
}

}  // namespace lockstep::emulator

using namespace lockstep::emulator;

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "there is one emulated GPU";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  *properties = {"an emulator", 9, 0};
  return ordinal == 0 ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*ordinal*/) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? kSmCount : kSharedBytes;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kMemoryBytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (bytes > kMemoryBytes) {
    return cudaErrorMemoryAllocation;
  }
  *memory = allocations().add(bytes);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int /*ordinal*/) {
  *pool = nullptr;
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t /*stream*/) {
  return cudaMalloc(memory, bytes);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, size_t /*kept_bytes*/) {
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, int /*flags*/) {
  return cudaMalloc(memory, bytes);
}

cudaError_t cudaFree(void* memory) {
  allocations().remove(memory);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  return cudaFree(memory);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, int /*kind*/) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int /*kind*/,
                            cudaStream_t /*stream*/) {
  return submit([=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t row_bytes, size_t rows, int /*kind*/,
                              cudaStream_t /*stream*/) {
  return submit([=] {
    for (size_t row = 0; row < rows; ++row) {
      std::memcpy(static_cast<std::byte*>(to) + row * to_pitch,
                  static_cast<const std::byte*>(from) + row * from_pitch, row_bytes);
    }
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t /*stream*/) {
  return submit([=] { std::memset(to, value, bytes); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t /*stream*/, int /*mode*/) {
  recording = new std::vector<std::function<void()>>;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t /*stream*/, cudaGraph_t* graph) {
  *graph = std::exchange(recording, nullptr);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, int /*flags*/) {
  *executable = new std::vector(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t /*stream*/) {
  for (const std::function<void()>& work : *executable) {
    work();
  }
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return cudaGraphDestroy(executable);
}
