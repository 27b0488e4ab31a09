#include "engine/backends/cpu/device.h"

#include <cstdlib>
#include <cstring>

#include <sys/mman.h>

#include "engine/backends/cpu/packing.h"
#include "engine/base/machine.h"

namespace lockstep::cpu {
namespace {

class HostStream final : public Stream {
 public:
  explicit HostStream(ThreadPool& pool) : pool_(pool) {}

  ThreadPool& pool() { return pool_; }

  void upload(std::byte* destination, const std::byte* host, int64_t bytes) override {
    std::memcpy(destination, host, bytes);
  }

  void download(std::byte* host, const std::byte* source, int64_t bytes) override {
    std::memcpy(host, source, bytes);
  }

  void fill(std::byte* destination, std::byte value, int64_t bytes) override {
    std::memset(destination, static_cast<int>(value), bytes);
  }

 private:
  ThreadPool& pool_;
};

class HostDevice final : public Device {
 public:
  std::string name() const override { return "cpu"; }

  Buffer allocate(int64_t bytes, std::string_view purpose) override {
    constexpr int64_t kHugePage = int64_t{2} << 20;
    const int64_t size = round_up(larger(bytes, 1), kAlignment);
    const bool large = size >= 4 * kHugePage;
    // Linux grants more than it has, and kills the process when the pages are touched.
    const bool too_large = large && size > free_bytes();
    void* memory = nullptr;
    if (too_large || ::posix_memalign(&memory, large ? kHugePage : kAlignment, size) != 0) {
      out_of_memory(bytes, purpose);
    }
    if (large) {
      ::madvise(memory, size, MADV_HUGEPAGE);
    }
    return {static_cast<std::byte*>(memory), [](std::byte* data) { std::free(data); }};
  }

  int64_t free_bytes() const override { return available_memory(); }

  std::unique_ptr<Stream> make_stream(ThreadPool& pool) override {
    return std::make_unique<HostStream>(pool);
  }

  bool packs(const TensorType& type) const override {
    return type.shape.rank() == 2 && type.dtype != DType::kF32;
  }

  Buffer load_weight(const TensorSource& source, ThreadPool& pool) override {
    const TensorType& type = source.type;
    const int64_t rows = type.shape.rows();
    const int64_t row_bytes = type.row_bytes();
    Buffer buffer =
        allocate((packs(type) ? round_up(rows, kLanes) : rows) * row_bytes, "the weights");
    const int64_t piece_rows = source.rows_per_piece(kLanes);
    pool.for_each(ceil_div(rows, piece_rows), [&](int64_t piece, int /*worker*/) {
      const int64_t first = piece * piece_rows;
      const int64_t count = smaller(piece_rows, rows - first);
      std::byte* destination = buffer.get() + first * row_bytes;
      if (!packs(type)) {
        source.read_rows(first, count, destination);
        return;
      }
      const std::vector<std::byte> stored = source.read(first, count);
      for (int64_t row = 0; row < count; row += kLanes) {
        pack_panel(type, &stored[row * row_bytes], smaller(kLanes, count - row),
                   destination + row * row_bytes);
      }
    });
    return buffer;
  }
};

}  // namespace

std::shared_ptr<Device> host_device() {
  static const std::shared_ptr<Device> kDevice = std::make_shared<HostDevice>();
  return kDevice;
}

ThreadPool& pool_of(const KernelCall& call) {
  return static_cast<HostStream*>(call.stream)->pool();
}

}  // namespace lockstep::cpu
