// A device is memory, streams and copies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "engine/runtime/stream.h"
#include "engine/tensor/source.h"

namespace lockstep {

class ThreadPool;

/// Every buffer, and every tensor that a plan places in one, starts at a multiple of this.
inline constexpr int64_t kAlignment = 256;

/// Bytes that read as NaN in every float type, and as -1 in an index.
inline constexpr std::byte kPoison{0xFF};

/// Memory on some device.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

class Device {
 public:
  virtual ~Device() = default;

  /// "cpu" for the host; "cuda:0", and "cuda:0#2" where a GPU is named a second time.
  virtual std::string name() const = 0;
  /// "cpu" or "cuda". A backend's kernels run on any device of one kind.
  virtual std::string_view kind() const = 0;
  /// The make of its processor.
  virtual std::string hardware() const = 0;

  /// Whether its streams work while the host goes on. Only the host's own do not.
  virtual bool queues() const = 0;

  /// Memory with unspecified content. If there is too little, the Unavailable names `purpose`.
  virtual Buffer allocate(int64_t bytes, std::string_view purpose) = 0;

  /// Memory on the host that this device copies to and from at full speed.
  virtual Buffer allocate_on_host(int64_t bytes, std::string_view purpose) = 0;

  /// The bytes that are still to be had.
  virtual int64_t free_bytes() const = 0;

  /// `pool` is the host's threads, and outlives the stream.
  virtual std::unique_ptr<Stream> make_stream(ThreadPool& pool) = 0;
  virtual std::unique_ptr<Event> make_event() = 0;

  /// Whether a weight of this type is kept in the device's own layout, rather than contiguous.
  virtual bool packs(const TensorType& type) const = 0;

  /// Reads a weight into the layout that this device's kernels use.
  virtual Buffer load_weight(const TensorSource& source, ThreadPool& pool) = 0;

  /// Throws the Unavailable that says how much was needed and how much was free.
  [[noreturn]] void out_of_memory(int64_t bytes, std::string_view purpose) const;
};

}  // namespace lockstep
