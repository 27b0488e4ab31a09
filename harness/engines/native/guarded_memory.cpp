#include "harness/engines/native/guarded_memory.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/base/portable.h"
#include "engine/runtime/transfer.h"

namespace lockstep {
namespace {

class Pieces final : public GuardedTensor {
 public:
  Pieces(const GuardedImage& image, Device& device, Stream& stream)
      : image_(image), stream_(stream), buffer_(device.allocate(image.bytes(), "an operand")) {
    stream.fill(buffer_.get(), kPoison, image.bytes());
  }

  void fill(const Tensor& content) override {
    std::vector<std::byte> bytes(image_.bytes(), kPoison);
    image_.fill(content, bytes.data());
    stream_.upload(buffer_.get(), bytes.data(), image_.bytes());
  }

  TensorView piece(int64_t index) const override { return image_.piece(buffer_.get(), index); }

  Inspection inspect() const override {
    std::vector<std::byte> bytes(image_.bytes());
    stream_.download(bytes.data(), buffer_.get(), image_.bytes());
    return image_.inspect(bytes.data());
  }

 private:
  GuardedImage image_;
  Stream& stream_;
  Buffer buffer_;
};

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
  return std::make_unique<Pieces>(GuardedImage(type, layout, transposed, batch, pitch), device,
                                  stream);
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
