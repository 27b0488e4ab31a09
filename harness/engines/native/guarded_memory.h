// Device memory for a kernel under test, laid out so that a stray read or write shows.
#pragma once

#include "engine/runtime/device.h"
#include "harness/ops/guarded_image.h"

namespace lockstep {

class GuardedTensor {
 public:
  virtual ~GuardedTensor() = default;

  /// Until this is called the elements are poison.
  virtual void fill(const Tensor& content) = 0;

  /// What batch `index` sees. A tensor of one piece is the same for every batch.
  virtual TensorView piece(int64_t index) const = 0;

  virtual Inspection inspect() const = 0;
};

/// A GuardedImage on a device.
std::unique_ptr<GuardedTensor> guard(const TensorType& type, Layout layout, bool transposed,
                                     int64_t batch, Device& device, Stream& stream, int64_t pitch);

// The next two layouts reach past element 2^31, where a 32-bit offset goes wrong. Both hold a small
// instance, so the oracle has no more to do than usual.

/// Layout::kFar: the first axis has so long a stride that its last index lies past element 2^31.
std::unique_ptr<GuardedTensor> guard_far(const TensorType& type, bool transposed, int64_t batch,
                                         Device& device, Stream& stream);

/// Layout::kRepeated: one piece, in which the tensor follows itself `copies` times along its first
/// axis. Inspection gives the last copy that differs from the first, if any does.
std::unique_ptr<GuardedTensor> guard_repeated(const TensorType& type, int64_t copies,
                                              Device& device, Stream& stream);

/// How many copies of this many values pass element 2^31.
int64_t copies_past_32_bits(int64_t values);

/// Poisoned memory for a kernel's own use, of which only the bytes around it are looked at again.
class GuardedScratch {
 public:
  GuardedScratch(int64_t bytes, Device& device, Stream& stream);

  std::byte* data() const;
  bool guards_intact() const;

 private:
  int64_t bytes_;
  Stream* stream_;
  Buffer buffer_;
};

}  // namespace lockstep
