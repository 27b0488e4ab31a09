#include "engine/backends/cpu/device.h"

#include <cstdlib>
#include <cstring>

#include <sys/mman.h>

#include "engine/backends/cpu/digests.h"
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
  void digest_rows(const TensorView& values, uint64_t* digests) override {
    cpu::digest_rows(values, digests, pool_);
  }
  void digest_cells(const TensorView& cache, const TensorView& cells, uint64_t* digests) override {
    cpu::digest_cells(cache, cells, digests, pool_);
  }

 private:
  ThreadPool& pool_;
};

constexpr int64_t kHugePage = int64_t{2} << 20;

Buffer from_heap(int64_t bytes) {
  return {static_cast<std::byte*>(std::aligned_alloc(kAlignment, bytes)),
          [](std::byte* data) { std::free(data); }};
}

/// In huge pages, which go back to the system when freed. Sessions of many sizes come and go, and
/// the heap would keep the holes that they leave resident.
Buffer mapped(int64_t bytes) {
  const int64_t span = bytes + kHugePage;
  void* start = ::mmap(nullptr, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return nullptr;
  }
  const auto address = reinterpret_cast<int64_t>(start);
  std::byte* aligned = static_cast<std::byte*>(start) + (round_up(address, kHugePage) - address);
  ::madvise(aligned, bytes, MADV_HUGEPAGE);
  return {aligned, [=](std::byte* /*data*/) { ::munmap(start, span); }};
}

class HostDevice final : public Device {
 public:
  std::string name() const override { return "cpu"; }

  Buffer allocate(int64_t bytes, std::string_view purpose) override {
    const int64_t size = round_up(larger(bytes, 1), kAlignment);
    // Linux grants more than it has, and kills the process when the pages are touched.
    const bool large = size >= 4 * kHugePage;
    Buffer buffer = !large ? from_heap(size) : size <= free_bytes() ? mapped(size) : nullptr;
    if (!buffer) {
      out_of_memory(bytes, purpose);
    }
    return buffer;
  }

  Buffer allocate_on_host(int64_t bytes, std::string_view purpose) override {
    return allocate(bytes, purpose);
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
