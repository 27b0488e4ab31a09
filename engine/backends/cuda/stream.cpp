// A destructor cannot report. Whatever failed on a stream has shown in its finish() by then.
#include "engine/backends/cuda/stream.h"

#include <type_traits>

#include "engine/backends/cuda/device.h"
#include "engine/backends/cuda/kernels/digests.h"
#include "engine/backends/cuda/kernels/gpu_properties.h"

namespace lockstep::cuda {
namespace {

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

class GpuEvent final : public Event {
 public:
  explicit GpuEvent(int ordinal) {
    select_gpu(ordinal);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
    event_.reset(event);
  }

  cudaEvent_t handle() const { return event_.get(); }
  void finish() override { check(cudaEventSynchronize(handle()), "waiting for the GPU"); }

 private:
  Owned<cudaEvent_t> event_{nullptr, cudaEventDestroy};
};

class GpuStream final : public Stream {
 public:
  explicit GpuStream(int ordinal) : ordinal_(ordinal) {
    select_gpu(ordinal);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    stream_.reset(stream);
    gpu_ = query_gpu_properties(ordinal);
  }

  const GpuProperties& gpu() const { return gpu_; }

  /// With its GPU made current, as any call on it needs.
  cudaStream_t enter() const {
    select_gpu(ordinal_);
    return stream_.get();
  }

  int threads() const override { return 1; }

  void run(const Kernel& kernel, const KernelCall& call) override {
    enter();
    kernel.run(call);
  }

  /// Addresses are unique across the host and all GPUs, so the driver knows the direction.
  void copy(const RowCopy& rows) override {
    check(rows.rows == 1
              ? cudaMemcpyAsync(rows.to, rows.from, rows.row_bytes, cudaMemcpyDefault, enter())
              : cudaMemcpy2DAsync(rows.to, rows.to_pitch, rows.from, rows.row_bytes, rows.row_bytes,
                                  rows.rows, cudaMemcpyDefault, enter()),
          "copying");
  }

  void fill(std::byte* destination, std::byte value, int64_t bytes) override {
    if (bytes > 0) {
      check(cudaMemsetAsync(destination, static_cast<int>(value), bytes, enter()),
            "filling GPU memory");
    }
  }

  /// The driver stages pageable memory before the call returns.
  void upload(std::byte* destination, const std::byte* host, int64_t bytes) override {
    copy({destination, host, bytes});
  }

  void digest_rows(const TensorView& values, uint64_t* digests) override {
    cuda::digest_rows({.stream = this}, values, digests);
  }

  void digest_cells(const TensorView& cache, const TensorView& cells, uint64_t* digests) override {
    cuda::digest_cells({.stream = this}, cache, cells, digests);
  }

  void finish() override { check(cudaStreamSynchronize(enter()), "waiting for the GPU"); }

  void record(Event& event) override {
    check(cudaEventRecord(static_cast<GpuEvent&>(event).handle(), enter()), "marking a stream");
  }

  void wait(Event& event) override {
    check(cudaStreamWaitEvent(enter(), static_cast<GpuEvent&>(event).handle(), 0),
          "ordering two streams");
  }

  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& submit) override;

 private:
  int ordinal_;
  GpuProperties gpu_{};
  Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
};

class CudaGraph final : public CapturedGraph {
 public:
  CudaGraph(const GpuStream& stream, cudaGraph_t graph) : stream_(stream) {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph, 0), "preparing a graph");
    executable_.reset(executable);
  }

  void launch() override {
    check(cudaGraphLaunch(executable_.get(), stream_.enter()), "launching a graph");
  }

 private:
  const GpuStream& stream_;
  Owned<cudaGraphExec_t> executable_{nullptr, cudaGraphExecDestroy};
};

std::unique_ptr<CapturedGraph> GpuStream::capture(const std::function<void()>& submit) {
  check(cudaStreamBeginCapture(enter(), cudaStreamCaptureModeThreadLocal), "recording a graph");
  std::exception_ptr failure;
  try {
    submit();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(enter(), &captured);
  const Owned<cudaGraph_t> graph(captured, cudaGraphDestroy);
  if (failure) {
    std::rethrow_exception(failure);
  }
  check(status, "recording a graph");
  return std::make_unique<CudaGraph>(*this, graph.get());
}

}  // namespace

void select_gpu(int ordinal) {
  check(cudaSetDevice(ordinal), "choosing a GPU");
}

std::unique_ptr<Stream> make_gpu_stream(int ordinal) {
  return std::make_unique<GpuStream>(ordinal);
}

std::unique_ptr<Event> make_gpu_event(int ordinal) {
  return std::make_unique<GpuEvent>(ordinal);
}

const GpuProperties& gpu_of(const KernelCall& call) {
  return static_cast<GpuStream*>(call.stream)->gpu();
}

cudaStream_t stream_of(const KernelCall& call) {
  return static_cast<GpuStream*>(call.stream)->enter();
}

}  // namespace lockstep::cuda
