#include "harness/ops/guarded_image.h"

#include <algorithm>
#include <numeric>

#include "engine/base/portable.h"
#include "engine/runtime/device.h"

namespace lockstep {

GuardedImage::GuardedImage(const TensorType& type, Layout layout, bool transposed, int64_t batch,
                           int64_t pitch)
    : type_(type), batch_(min64(batch, type.shape[0])), pieces_(ceil_div(type.shape[0], batch)) {
  static_assert(kGuardBytes % kAlignment == 0);
  // Elements between a padded tensor's rows. Odd, so that rows start at every alignment.
  constexpr int64_t kPadding = 3;
  std::vector<int> innermost_first(type.shape.rank());
  std::iota(innermost_first.rbegin(), innermost_first.rend(), 0);
  if (transposed) {
    std::swap(innermost_first[0], innermost_first[1]);
  }
  if (layout == Layout::kPermuted) {
    std::ranges::reverse(innermost_first);
  }
  const int64_t element = info(type.dtype).block_bytes;
  const int64_t padding = layout == Layout::kPadded ? kPadding * element : 0;
  int64_t step = layout == Layout::kStrided ? 2 * element : element;
  for (const int axis : innermost_first) {
    step = axis == 0 ? max64(step, pitch) : step;
    strides_[axis] = step;
    step = step * (axis == 0 ? batch_ : type.shape[axis]) + padding;
  }
  start_ = kGuardBytes + padding;
  pitch_ = round_up(step, kAlignment) + kGuardBytes;
  bytes_ = start_ + pieces_ * pitch_;
}

TensorView GuardedImage::piece(std::byte* base, int64_t index) const {
  index = pieces_ == 1 ? 0 : index;
  TensorView view{base + start_ + index * pitch_, type_.dtype, false, type_.shape, strides_};
  view.shape[0] = min64(batch_, type_.shape[0] - index * batch_);
  return view;
}

TensorView GuardedImage::rows_of_piece(const Tensor& whole, int64_t index) const {
  return whole.view().slice(0, index * batch_, min64(batch_, type_.shape[0] - index * batch_));
}

void GuardedImage::fill(const Tensor& content, std::byte* image) const {
  for (int64_t index = 0; index < pieces_; ++index) {
    copy_elements(rows_of_piece(content, index), piece(image, index));
  }
}

Inspection GuardedImage::inspect(std::byte* image) const {
  Inspection inspection{Tensor(type_)};
  std::vector<std::byte> poison(type_.row_bytes(), kPoison);
  const TensorView poison_row =
      TensorView::contiguous({type_.dtype, {type_.shape.width()}}, poison.data());
  for (int64_t index = 0; index < pieces_; ++index) {
    const TensorView stored = piece(image, index);
    copy_elements(stored, rows_of_piece(inspection.content, index));
    copy_elements(poison_row.broadcast(stored.shape), stored);
  }
  inspection.guards_intact = std::count(image, image + bytes_, kPoison) == bytes_;
  return inspection;
}

}  // namespace lockstep
