// A tensor laid out in device memory for a kernel under test.
#pragma once

#include <vector>

#include "engine/runtime/device.h"
#include "harness/run/cases/case.h"

namespace lockstep {

class Staging {
 public:
  virtual ~Staging() = default;

  /// Until this is called the elements are poison.
  virtual void fill(const Tensor& content) = 0;

  /// What batch `index` sees. A tensor of one piece is the same for every batch.
  virtual TensorView piece(int64_t index) const = 0;

  struct Inspection {
    Tensor content;
    bool guards_intact;
  };
  virtual Inspection inspect() const = 0;
};

/// With poison in every byte around the elements.
class Staged final : public Staging {
 public:
  /// The tensor is cut into pieces of `batch` along its first axis, each with guards of its own, so
  /// that a kernel which runs past its batch meets poison and not the next batch's rows.
  /// `transposed` stores the last two axes exchanged, before the layout applies. The first axis has
  /// a stride of at least `pitch`.
  Staged(const TensorType& type, Layout layout, bool transposed, int64_t batch, Device& device,
         Stream& stream, int64_t pitch = 0);

  void fill(const Tensor& content) override;
  TensorView piece(int64_t index) const override;
  Inspection inspect() const override;

 private:
  /// A piece as it lies in memory that starts at `base`.
  TensorView piece_at(std::byte* base, int64_t index) const;
  TensorView rows_of_piece(const Tensor& whole, int64_t index) const;

  TensorType type_;
  int64_t batch_;
  int64_t pieces_;
  Strides strides_{};
  int64_t start_ = 0;  ///< Of the first piece.
  int64_t pitch_ = 0;  ///< From piece to piece.
  int64_t bytes_ = 0;
  Stream* stream_;
  Buffer buffer_;
};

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
