#include "engine/backends/cuda/kernels/gpu_properties.h"

namespace lockstep::cuda {
namespace {

__global__ void empty_kernel() {}

}  // namespace

GpuProperties query_gpu_properties(int ordinal) {
  constexpr int kHopper = 90;
  constexpr int kCapturesDependentLaunches = 12030;
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "asking for the driver's version");
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, ordinal), "examining a GPU");
    return value;
  };
  // A newer GPU may be running code that was compiled for an older one, so this reads the code's
  // version.
  cudaFuncAttributes code{};
  check(cudaFuncGetAttributes(&code, empty_kernel), "examining a kernel");
  return {attribute(cudaDevAttrMultiProcessorCount),
          static_cast<size_t>(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)),
          code.ptxVersion >= kHopper && driver >= kCapturesDependentLaunches &&
              CUDART_VERSION >= kCapturesDependentLaunches};
}

cudaError_t probe_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, empty_kernel);
}

}  // namespace lockstep::cuda
