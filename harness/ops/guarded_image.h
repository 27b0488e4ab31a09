// A tensor laid out in bytes so that a stray read or write shows.
#pragma once

#include "harness/ops/instance.h"

namespace lockstep {

inline constexpr int64_t kGuardBytes = 512;

struct Inspection {
  Tensor content;
  bool guards_intact;
};

/// With poison in every byte around the elements. The tensor is cut into pieces of `batch` along
/// its first axis, each with guards of its own, so that a kernel which runs past its batch meets
/// poison and not the next batch's rows.
class GuardedImage {
 public:
  /// `transposed` stores the last two axes exchanged, before the layout applies. The first axis has
  /// a stride of at least `pitch`.
  GuardedImage(const TensorType& type, Layout layout, bool transposed, int64_t batch,
               int64_t pitch);

  int64_t bytes() const { return bytes_; }
  /// What batch `index` sees of an image at `base`. A tensor of one piece is the same for every
  /// batch.
  TensorView piece(std::byte* base, int64_t index) const;

  /// The image must hold poison.
  void fill(const Tensor& content, std::byte* image) const;
  /// It leaves the image spoilt.
  Inspection inspect(std::byte* image) const;

 private:
  TensorView rows_of_piece(const Tensor& whole, int64_t index) const;

  TensorType type_;
  int64_t batch_;
  int64_t pieces_;
  Strides strides_{};
  int64_t start_ = 0;  ///< Of the first piece.
  int64_t pitch_ = 0;  ///< From piece to piece.
  int64_t bytes_ = 0;
};

}  // namespace lockstep
