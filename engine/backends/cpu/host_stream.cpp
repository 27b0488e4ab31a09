#include <cstring>

#include "engine/backends/cpu/device.h"
#include "engine/backends/cpu/digests.h"
#include "engine/backends/cpu/streams.h"
#include "engine/base/heartbeat.h"

namespace lockstep::cpu {
namespace {

class HostStream final : public Stream {
 public:
  explicit HostStream(ThreadPool& pool) : pool_(pool) {}

  ThreadPool& pool() { return pool_; }
  int threads() const override { return pool_.threads(); }

  void run(const Kernel& kernel, const KernelCall& call) override {
    kernel.run(call);
    heartbeat();
  }

  void copy(const RowCopy& rows) override {
    for (int64_t row = 0; row < rows.rows; ++row) {
      std::memcpy(rows.to + row * rows.to_pitch, rows.from + row * rows.row_bytes, rows.row_bytes);
    }
  }

  void fill(std::byte* destination, std::byte value, int64_t bytes) override {
    std::memset(destination, static_cast<int>(value), bytes);
  }

  void upload(std::byte* destination, const std::byte* host, int64_t bytes) override {
    copy({destination, host, bytes});
  }

  void digest_rows(const TensorView& values, uint64_t* digests) override {
    cpu::digest_rows(values, digests, pool_);
  }

  void digest_cells(const TensorView& cache, const TensorView& cells, uint64_t* digests) override {
    cpu::digest_cells(cache, cells, digests, pool_);
  }

  void finish() override {}
  void record(Event& /*event*/) override {}
  void wait(Event& event) override { event.finish(); }

  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& /*submit*/) override {
    throw std::logic_error("the host's stream cannot hold work back");
  }

 private:
  ThreadPool& pool_;
};

}  // namespace

std::unique_ptr<Stream> make_host_stream(ThreadPool& pool) {
  return std::make_unique<HostStream>(pool);
}

ThreadPool& pool_of(const KernelCall& call) {
  return static_cast<HostStream*>(call.stream)->pool();
}

}  // namespace lockstep::cpu
