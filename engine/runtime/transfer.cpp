#include "engine/runtime/transfer.h"

#include "engine/base/error.h"

namespace lockstep {
namespace {

/// Every byte from a view's first element to its last.
std::vector<std::byte> image_of(const TensorView& view, Stream& stream) {
  LOCKSTEP_ASSERT(!view.packed && !is_quantised(view.dtype));
  int64_t span = info(view.dtype).block_bytes;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    span += (view.shape[axis] - 1) * view.strides[axis];
  }
  std::vector<std::byte> image(span);
  stream.download(image.data(), view.data, span);
  return image;
}

TensorView within(std::vector<std::byte>& image, TensorView view) {
  view.data = image.data();
  return view;
}

}  // namespace

Tensor download(const TensorView& view, Stream& stream) {
  std::vector<std::byte> image = image_of(view, stream);
  return Tensor(within(image, view));
}

void upload(const Tensor& content, const TensorView& view, Stream& stream) {
  std::vector<std::byte> image = image_of(view, stream);
  copy_elements(content.view(), within(image, view));
  stream.upload(view.data, image.data(), std::ssize(image));
}

}  // namespace lockstep
