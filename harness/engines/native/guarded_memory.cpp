#include "harness/engines/native/guarded_memory.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "engine/base/portable.h"
#include "engine/runtime/transfer.h"

namespace lockstep {
namespace {

constexpr int64_t kGuardBytes = 2 * kAlignment;

/// Elements between a padded tensor's rows. Odd, so that rows start at every alignment.
constexpr int64_t kPadding = 3;

class Pieces final : public GuardedTensor {
 public:
  Pieces(const TensorType& type, Layout layout, bool transposed, int64_t batch, Device& device,
         Stream& stream, int64_t pitch);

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

Pieces::Pieces(const TensorType& type, Layout layout, bool transposed, int64_t batch,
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

TensorView Pieces::piece_at(std::byte* base, int64_t index) const {
  TensorView view{base + start_ + index * pitch_, type_.dtype, false, type_.shape, strides_};
  view.shape[0] = min64(batch_, type_.shape[0] - index * batch_);
  return view;
}

TensorView Pieces::rows_of_piece(const Tensor& whole, int64_t index) const {
  return whole.view().slice(0, index * batch_, piece(index).shape[0]);
}

TensorView Pieces::piece(int64_t index) const {
  return piece_at(buffer_.get(), pieces_ == 1 ? 0 : index);
}

void Pieces::fill(const Tensor& content) {
  std::vector<std::byte> image(bytes_, kPoison);
  for (int64_t index = 0; index < pieces_; ++index) {
    copy_elements(rows_of_piece(content, index), piece_at(image.data(), index));
  }
  stream_->upload(buffer_.get(), image.data(), bytes_);
}

Pieces::Inspection Pieces::inspect() const {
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

constexpr int64_t kLimit = int64_t{1} << 31;

class Far final : public GuardedTensor {
 public:
  Far(const TensorType& type, bool transposed, int64_t batch, Device& device, Stream& stream)
      : batch_(min64(batch, type.shape[0])), stream_(stream) {
    const int last = type.shape.rank() - 1;
    const TensorView plain = TensorView::contiguous(type, nullptr);
    view_ = transposed ? TensorView::contiguous(plain.transposed(last - 1, last).type(), nullptr)
                             .transposed(last - 1, last)
                       : plain;
    slice_bytes_ = view_.strides[0];
    view_.strides[0] =
        round_up(slice_bytes_ + bytes_of(type.dtype, ceil_div(kLimit, max64(type.shape[0] - 1, 1))),
                 kAlignment);
    buffer_ = device.allocate((type.shape[0] - 1) * view_.strides[0] + slice_bytes_, "an operand");
    view_.data = buffer_.get();
    for (int64_t index = 0; index < type.shape[0]; ++index) {
      stream.fill(view_.slice(0, index, 1).data, kPoison, slice_bytes_);
    }
  }

  void fill(const Tensor& content) override {
    std::vector<std::byte> image(slice_bytes_);
    for (int64_t index = 0; index < view_.shape[0]; ++index) {
      TensorView slice = view_.slice(0, index, 1);
      std::byte* destination = std::exchange(slice.data, image.data());
      copy_elements(content.view().slice(0, index, 1), slice);
      stream_.upload(destination, image.data(), slice_bytes_);
    }
  }

  TensorView piece(int64_t index) const override {
    const int64_t first = batch_ == view_.shape[0] ? 0 : index * batch_;
    return view_.slice(0, first, min64(batch_, view_.shape[0] - first));
  }

  Inspection inspect() const override {
    Tensor content(view_.type());
    for (int64_t index = 0; index < view_.shape[0]; ++index) {
      copy_elements(download(view_.slice(0, index, 1), stream_).view(),
                    content.view().slice(0, index, 1));
    }
    return {content, true};
  }

 private:
  int64_t batch_;
  Stream& stream_;
  TensorView view_;
  int64_t slice_bytes_;
  Buffer buffer_;
};

class Repeated final : public GuardedTensor {
 public:
  Repeated(const TensorType& type, int64_t copies, Device& device, Stream& stream)
      : type_(type),
        copies_(copies),
        stream_(stream),
        buffer_(device.allocate(copies * type.bytes(), "an operand")) {
    stream.fill(buffer_.get(), kPoison, copies * type.bytes());
  }

  void fill(const Tensor& content) override {
    std::vector<std::byte> image(copies_a_transfer() * type_.bytes());
    for (int64_t copy = 0; copy < copies_a_transfer(); ++copy) {
      std::ranges::copy(content.bytes(), &image[copy * type_.bytes()]);
    }
    for (int64_t first = 0; first < copies_; first += copies_a_transfer()) {
      stream_.upload(buffer_.get() + first * type_.bytes(), image.data(),
                     min64(copies_a_transfer(), copies_ - first) * type_.bytes());
    }
  }

  TensorView piece(int64_t /*index*/) const override {
    TensorView view = TensorView::contiguous(type_, buffer_.get());
    view.shape[0] *= copies_;
    return view;
  }

  Inspection inspect() const override {
    const int64_t bytes = type_.bytes();
    const Tensor first_copy = download(TensorView::contiguous(type_, buffer_.get()), stream_);
    Inspection inspection{first_copy, true};
    std::vector<std::byte> image(copies_a_transfer() * bytes);
    for (int64_t first = 0; first < copies_; first += copies_a_transfer()) {
      const int64_t count = min64(copies_a_transfer(), copies_ - first);
      stream_.download(image.data(), buffer_.get() + first * bytes, count * bytes);
      for (int64_t copy = 0; copy < count; ++copy) {
        if (std::memcmp(&image[copy * bytes], first_copy.bytes().data(), bytes) != 0) {
          std::memcpy(inspection.content.data(), &image[copy * bytes], bytes);
        }
      }
    }
    return inspection;
  }

 private:
  int64_t copies_a_transfer() const {
    return min64(copies_, ceil_div(int64_t{8} << 20, type_.bytes()));
  }

  TensorType type_;
  int64_t copies_;
  Stream& stream_;
  Buffer buffer_;
};

}  // namespace

int64_t copies_past_32_bits(int64_t values) {
  return ceil_div(kLimit, values) + 1;
}

std::unique_ptr<GuardedTensor> guard_far(const TensorType& type, bool transposed, int64_t batch,
                                         Device& device, Stream& stream) {
  return std::make_unique<Far>(type, transposed, batch, device, stream);
}

std::unique_ptr<GuardedTensor> guard_repeated(const TensorType& type, int64_t copies,
                                              Device& device, Stream& stream) {
  return std::make_unique<Repeated>(type, copies, device, stream);
}

std::unique_ptr<GuardedTensor> guard(const TensorType& type, Layout layout, bool transposed,
                                     int64_t batch, Device& device, Stream& stream, int64_t pitch) {
  return std::make_unique<Pieces>(type, layout, transposed, batch, device, stream, pitch);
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
