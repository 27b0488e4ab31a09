#include "engine/backends/cublas/runs.h"

#include "engine/backends/cuda/device.h"

namespace lockstep::cublas {

AttentionCall::Run RunFinder::run_from(int64_t first) {
  return AttentionCall::Run::find(
      first, call_.tokens, [&](int64_t token) { return sequences_[fetch(token)]; },
      [&](int64_t token) { return int64_t{positions_[fetch(token)]} + 1; });
}

int64_t RunFinder::fetch(int64_t token) {
  if (token >= start_ + kWindow) {
    start_ = token;
    cudaStream_t stream = cuda::stream_of(call_);
    for (const auto& [input, host] : {std::pair(Attention::kPositions, &positions_),
                                      std::pair(Attention::kSequenceIds, &sequences_)}) {
      const TensorView& view = call_.inputs[input];
      cuda::check(
          cudaMemcpy2DAsync(host->data(), sizeof(int32_t), &view.at<int32_t>(start_),
                            view.strides[0], sizeof(int32_t), min64(kWindow, call_.tokens - start_),
                            cudaMemcpyDeviceToHost, stream),
          "copying indices from the GPU");
    }
    cuda::check(cudaStreamSynchronize(stream), "waiting for the GPU");
  }
  return token - start_;
}

}  // namespace lockstep::cublas
