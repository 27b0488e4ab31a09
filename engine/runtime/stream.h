// A stream is a device's queue of work. Events order one stream's work after another's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "engine/tensor/view.h"

namespace lockstep {

struct Kernel;
struct KernelCall;

/// A point in a stream's work. Recording it again moves it, for later waits only.
class Event {
 public:
  virtual ~Event() = default;
  /// Returns when the stream has come to it.
  virtual void finish() = 0;
};

/// Work that was captured with its arguments: on a GPU, a CUDA graph.
class CapturedGraph {
 public:
  virtual ~CapturedGraph() = default;
  /// Submits all of it to the stream that captured it.
  virtual void launch() = 0;
};

/// Rows of bytes, from the memory of any device or the host to that of another.
struct RowCopy {
  std::byte* to;
  const std::byte* from;
  int64_t row_bytes;
  int64_t rows = 1;
  int64_t to_pitch = 0;  ///< From row to row. The source's rows follow one another.
};

/// Work on a stream happens in the order in which it is submitted, and may not have begun on
/// return.
class Stream {
 public:
  virtual ~Stream() = default;

  /// The host's threads that its kernels share their work among, each with scratch of its own.
  virtual int threads() const = 0;

  /// `kernel` outlives the work.
  virtual void run(const Kernel& kernel, const KernelCall& call) = 0;
  virtual void copy(const RowCopy& rows) = 0;
  virtual void fill(std::byte* destination, std::byte value, int64_t bytes) = 0;

  /// The host's bytes may be reused as soon as this returns.
  virtual void upload(std::byte* destination, const std::byte* host, int64_t bytes) = 0;
  /// Returns when the bytes have arrived, and so when all earlier work is done.
  void download(std::byte* host, const std::byte* source, int64_t bytes) {
    copy({host, source, bytes});
    finish();
  }

  // These add each token's math::row_digest() to `digests`, in this device's memory.
  /// Of contiguous F32 [tokens, ...].
  virtual void digest_rows(const TensorView& values, uint64_t* digests) = 0;
  /// Of the [kv_heads, head_dim] values that a KV cache holds in each of `cells`.
  virtual void digest_cells(const TensorView& cache, const TensorView& cells,
                            uint64_t* digests) = 0;

  /// Returns when all work is done, and throws what any of it threw.
  virtual void finish() = 0;

  // The rest is for devices that queue their work.

  /// `event` belongs to this stream's device.
  virtual void record(Event& event) = 0;
  /// Later work begins after the point at which the event was last recorded. The event may belong
  /// to any device of this kind.
  virtual void wait(Event& event) = 0;

  /// Captures the work that `submit` submits, and runs none of it. The work may fork to the
  /// device's other streams by events, if it joins this one again. It must not make the host wait.
  virtual std::unique_ptr<CapturedGraph> capture(const std::function<void()>& submit) = 0;
};

}  // namespace lockstep
