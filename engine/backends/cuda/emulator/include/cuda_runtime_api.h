// As much of CUDA's runtime as the `cuda` backend calls. All work is done as it is given, unless it
// is being recorded.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#define CUDART_VERSION 13000

struct dim3 {
  // NOLINTNEXTLINE(google-explicit-constructor): CUDA's converts too.
  constexpr dim3(unsigned across = 1, unsigned down = 1, unsigned deep = 1) noexcept
      : x(across), y(down), z(deep) {}

  unsigned x;
  unsigned y;
  unsigned z;
};

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorInsufficientDriver,
  cudaErrorInvalidDevice
};
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };

// Flags that change nothing here.
enum {
  cudaEventDisableTiming,
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaHostAllocPortable,
  cudaLaunchAttributeProgrammaticStreamSerialization,
  cudaMemcpyDefault,
  cudaMemcpyHostToDevice,
  cudaStreamCaptureModeThreadLocal,
  cudaStreamNonBlocking,
};

using cudaMemPool_t = struct CUmemPool*;
using cudaStream_t = struct EmulatedStream*;
using cudaEvent_t = struct EmulatedEvent*;
using cudaGraph_t = std::vector<std::function<void()>>*;
using cudaGraphExec_t = cudaGraph_t;

struct cudaDeviceProp {
  const char* name;
  int major;
  int minor;
};

struct cudaFuncAttributes {
  int ptxVersion;
};

struct cudaLaunchAttribute {
  int id;
  struct {
    int programmaticStreamSerializationAllowed;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal);

cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int ordinal);
cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream);
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t kept_bytes);
cudaError_t cudaHostAlloc(void** memory, size_t bytes, int flags);
cudaError_t cudaFree(void* memory);
cudaError_t cudaFreeHost(void* memory);

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, int kind);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind,
                            cudaStream_t stream);
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t row_bytes, size_t rows, int kind, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream);

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, int flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);

namespace lockstep::emulator {

/// Backwards if $LOCKSTEP_EMULATE_BACKWARDS is set.
cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> kernel);

/// For the calls that have nothing to do, with one GPU and no work in flight.
struct Succeed {
  template <typename... Arguments>
  cudaError_t operator()(const Arguments&... /*arguments*/) const {
    return cudaSuccess;
  }

  template <typename Handle>
  using Function = cudaError_t (*)(Handle);

  template <typename Handle>
  operator Function<Handle>() const {
    return [](Handle /*handle*/) { return cudaSuccess; };
  }
};

}  // namespace lockstep::emulator

inline constexpr lockstep::emulator::Succeed cudaDeviceSynchronize, cudaEventCreateWithFlags,
    cudaEventDestroy, cudaEventRecord, cudaEventSynchronize, cudaFuncGetAttributes,
    cudaFuncSetAttribute, cudaGetLastError, cudaSetDevice, cudaStreamCreateWithFlags,
    cudaStreamDestroy, cudaStreamSynchronize, cudaStreamWaitEvent;

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  return lockstep::emulator::launch(*config, [=] { kernel(arguments...); });
}
