#include "engine/backends/cpu/device.h"

#include "engine/backends/cpu/host_memory.h"
#include "engine/backends/cpu/packing.h"
#include "engine/backends/cpu/streams.h"
#include "engine/backends/device_table.h"
#include "engine/backends/weight_pieces.h"
#include "engine/base/machine.h"

namespace lockstep::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  /// Copy 0 is the host itself.
  CpuDevice(int /*ordinal*/, int copy) : copy_(copy) {}

  std::string name() const override { return queues() ? fmt::format("cpu#{}", copy_) : "cpu"; }
  std::string_view kind() const override { return "cpu"; }
  std::string hardware() const override { return processor_name(); }
  bool queues() const override { return copy_ > 0; }

  Buffer allocate(int64_t bytes, std::string_view purpose) override {
    return granted(allocate_host_memory(bytes), bytes, purpose);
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
    Buffer buffer = granted(weight_arena_.allocate(pieces.bytes()), pieces.bytes(), "the weights");
    pieces.for_each(pool, [&](int64_t first, int64_t count, int64_t offset) {
      std::byte* destination = buffer.get() + offset;
      if (!packs(type)) {
        source.read_rows(first, count, destination);
        return;
      }
      const std::vector<std::byte> stored = source.read(first, count);
      for (int64_t row = 0; row < count; row += kLanes) {
        pack_panel(type, &stored[row * row_bytes], min64(kLanes, count - row),
                   destination + row * row_bytes);
      }
    });
    return buffer;
  }

 private:
  Buffer granted(Buffer buffer, int64_t bytes, std::string_view purpose) {
    if (!buffer) {
      out_of_memory(bytes, purpose);
    }
    return buffer;
  }

  int copy_;
  WeightArena weight_arena_;
};

}  // namespace

std::shared_ptr<Device> host_device() {
  return device_instance<CpuDevice>(0, 0);
}

std::shared_ptr<Device> open_device(int ordinal, int copy) {
  return device_instance<CpuDevice>(ordinal, copy + 1);
}

}  // namespace lockstep::cpu
