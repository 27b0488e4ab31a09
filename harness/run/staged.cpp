#include "harness/run/staged.h"

#include <algorithm>
#include <numeric>

namespace lockstep {
namespace {

constexpr int64_t kGuardBytes = 2 * kAlignment;

/// Elements between a padded tensor's rows. Odd, so that rows start at every alignment.
constexpr int64_t kPadding = 3;

}  // namespace

Staged::Staged(const TensorType& type, Layout layout, bool transposed, int64_t batch,
               Device& device, Stream& stream, int64_t pitch)
    : type_(type),
      batch_(min64(batch, type.shape[0])),
      pieces_(ceil_div(type.shape[0], batch)),
      stream_(&stream) {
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
  buffer_ = device.allocate(bytes_, "an operand");
  stream.fill(buffer_.get(), kPoison, bytes_);
}

TensorView Staged::piece_at(std::byte* base, int64_t index) const {
  TensorView view{base + start_ + index * pitch_, type_.dtype, false, type_.shape, strides_};
  view.shape[0] = min64(batch_, type_.shape[0] - index * batch_);
  return view;
}

TensorView Staged::rows_of_piece(const Tensor& whole, int64_t index) const {
  return whole.view().slice(0, index * batch_, piece(index).shape[0]);
}

TensorView Staged::piece(int64_t index) const {
  return piece_at(buffer_.get(), pieces_ == 1 ? 0 : index);
}

void Staged::fill(const Tensor& content) {
  std::vector<std::byte> image(bytes_, kPoison);
  for (int64_t index = 0; index < pieces_; ++index) {
    copy_elements(rows_of_piece(content, index), piece_at(image.data(), index));
  }
  stream_->upload(buffer_.get(), image.data(), bytes_);
}

Staged::Inspection Staged::inspect() const {
  std::vector<std::byte> image(bytes_);
  stream_->download(image.data(), buffer_.get(), bytes_);
  Inspection inspection{Tensor(type_)};
  std::vector<std::byte> poison(type_.row_bytes(), kPoison);
  const TensorView poison_row =
      TensorView::contiguous({type_.dtype, {type_.shape.width()}}, poison.data());
  for (int64_t index = 0; index < pieces_; ++index) {
    const TensorView stored = piece_at(image.data(), index);
    copy_elements(stored, rows_of_piece(inspection.content, index));
    copy_elements(poison_row.broadcast(stored.shape), stored);
  }
  inspection.guards_intact = std::ranges::count(image, kPoison) == bytes_;
  return inspection;
}

GuardedScratch::GuardedScratch(int64_t bytes, Device& device, Stream& stream)
    : bytes_(bytes),
      stream_(&stream),
      buffer_(device.allocate(bytes + 2 * kGuardBytes, "a kernel's scratch")) {
  stream.fill(buffer_.get(), kPoison, bytes + 2 * kGuardBytes);
}

std::byte* GuardedScratch::data() const {
  return buffer_.get() + kGuardBytes;
}

bool GuardedScratch::guards_intact() const {
  std::vector<std::byte> guards(2 * kGuardBytes);
  stream_->download(guards.data(), buffer_.get(), kGuardBytes);
  stream_->download(&guards[kGuardBytes], data() + bytes_, kGuardBytes);
  return std::ranges::count(guards, kPoison) == std::ssize(guards);
}

}  // namespace lockstep
