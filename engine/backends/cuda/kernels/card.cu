#include "engine/backends/cuda/kernels/card.h"

namespace lockstep::cuda {
namespace {

__global__ void empty_kernel() {}

}  // namespace

Card examine_kernels_on(int ordinal) {
  constexpr int kHopper = 90;
  constexpr int kRecordsEarlyStarts = 12030;
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "asking for the driver's version");
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, ordinal), "examining a GPU");
    return value;
  };
  // A newer card may be running code that was written for an older one, so the code is asked.
  cudaFuncAttributes code{};
  check(cudaFuncGetAttributes(&code, empty_kernel), "examining a kernel");
  return {attribute(cudaDevAttrMultiProcessorCount),
          static_cast<size_t>(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)),
          code.ptxVersion >= kHopper && driver >= kRecordsEarlyStarts &&
              CUDART_VERSION >= kRecordsEarlyStarts};
}

cudaError_t probe_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, empty_kernel);
}

}  // namespace lockstep::cuda
