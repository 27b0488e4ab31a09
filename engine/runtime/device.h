// A device is memory, streams and copies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "engine/tensor/source.h"
#include "engine/tensor/view.h"

namespace lockstep {

class ThreadPool;

/// Every buffer, and every tensor that a plan places in one, starts at a multiple of this.
inline constexpr int64_t kAlignment = 256;

/// Bytes that read as NaN in every float type, and as -1 in an index.
inline constexpr std::byte kPoison{0xFF};

/// Memory on some device.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// Work on a stream happens in the order in which it is given.
class Stream {
 public:
  virtual ~Stream() = default;

  /// The host's bytes may be reused as soon as this returns.
  virtual void upload(std::byte* destination, const std::byte* host, int64_t bytes) = 0;
  /// Returns when the bytes have arrived, and so when all earlier work is done.
  virtual void download(std::byte* host, const std::byte* source, int64_t bytes) = 0;
  virtual void fill(std::byte* destination, std::byte value, int64_t bytes) = 0;

  // These add each token's math::row_digest() to `digests`, in this device's memory.
  /// Of contiguous F32 [tokens, ...].
  virtual void digest_rows(const TensorView& values, uint64_t* digests) = 0;
  /// Of the [kv_heads, head_width] values that a KV cache holds in each of `cells`.
  virtual void digest_cells(const TensorView& cache, const TensorView& cells,
                            uint64_t* digests) = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;

  /// Memory with unspecified content. If there is too little, the Unavailable names `purpose`.
  virtual Buffer allocate(int64_t bytes, std::string_view purpose) = 0;

  /// Memory on the host that this device copies to and from at full speed.
  virtual Buffer allocate_on_host(int64_t bytes, std::string_view purpose) = 0;

  /// The bytes that are still to be had.
  virtual int64_t free_bytes() const = 0;

  /// `pool` is the host's threads, and outlives the stream.
  virtual std::unique_ptr<Stream> make_stream(ThreadPool& pool) = 0;

  /// Whether a weight of this type is kept in the device's own layout, rather than contiguous.
  virtual bool packs(const TensorType& type) const = 0;

  /// Reads a weight into the layout that this device's kernels use.
  virtual Buffer load_weight(const TensorSource& source, ThreadPool& pool) = 0;

  /// Throws the Unavailable that says how much was needed and how much was free.
  [[noreturn]] void out_of_memory(int64_t bytes, std::string_view purpose) const;
};

}  // namespace lockstep
