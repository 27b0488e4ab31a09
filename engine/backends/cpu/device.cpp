#include "engine/backends/cpu/device.h"

#include <cstdlib>

#include <sys/mman.h>

#include "engine/backends/cpu/packing.h"
#include "engine/backends/cpu/streams.h"
#include "engine/backends/device_table.h"
#include "engine/backends/weight_pieces.h"
#include "engine/base/machine.h"

namespace lockstep::cpu {
namespace {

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

class CpuDevice final : public Device {
 public:
  /// Copy 0 is the host itself.
  CpuDevice(int /*ordinal*/, int copy) : copy_(copy) {}

  std::string name() const override { return queues() ? fmt::format("cpu#{}", copy_) : "cpu"; }
  std::string_view kind() const override { return "cpu"; }
  std::string hardware() const override { return processor_name(); }
  bool queues() const override { return copy_ > 0; }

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
    return queues() ? make_queued_stream(pool.threads()) : make_host_stream(pool);
  }

  std::unique_ptr<Event> make_event() override { return make_queued_event(); }

  bool packs(const TensorType& type) const override {
    return type.shape.rank() >= 2 && type.dtype != DType::kF32;
  }

  Buffer load_weight(const TensorSource& source, ThreadPool& pool) override {
    const TensorType& type = source.type;
    const int64_t row_bytes = type.row_bytes();
    const WeightPieces pieces(source, packs(type) ? kLanes : 1);
    Buffer buffer = allocate(pieces.bytes(), "the weights");
    pieces.for_each(pool, [&](int64_t first, int64_t count, int64_t offset) {
      std::byte* destination = buffer.get() + offset;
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

 private:
  int copy_;
};

}  // namespace

std::shared_ptr<Device> host_device() {
  return device_instance<CpuDevice>(0, 0);
}

std::shared_ptr<Device> open_device(int ordinal, int copy) {
  return device_instance<CpuDevice>(ordinal, copy + 1);
}

}  // namespace lockstep::cpu
