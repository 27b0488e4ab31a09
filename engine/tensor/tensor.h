// A contiguous tensor that owns its memory on the host.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/tensor/view.h"

namespace lockstep {

class Tensor {
 public:
  Tensor() = default;
  /// All zeros.
  explicit Tensor(const TensorType& type) : type_(type), bytes_(type.bytes()) {}
  /// A copy of a view in host memory.
  explicit Tensor(const TensorView& source) : Tensor(source.type()) {
    copy_elements(source, view());
  }

  const TensorType& type() const { return type_; }
  const Shape& shape() const { return type_.shape; }
  const std::vector<std::byte>& bytes() const { return bytes_; }
  std::byte* data() { return bytes_.data(); }

  /// Views do not carry constness; do not write through that of a const tensor.
  TensorView view() const {
    return TensorView::contiguous(type_, const_cast<std::byte*>(bytes_.data()));
  }

  template <typename Element>
  std::span<Element> values() {
    return {reinterpret_cast<Element*>(bytes_.data()), bytes_.size() / sizeof(Element)};
  }

  template <typename Element>
  std::span<const Element> values() const {
    return {reinterpret_cast<const Element*>(bytes_.data()), bytes_.size() / sizeof(Element)};
  }

  /// Every value, decoded.
  std::vector<float> to_floats() const {
    std::vector<float> floats(shape().elements());
    info(type_.dtype).decode(bytes_.data(), shape().elements(), floats.data());
    return floats;
  }

  static Tensor from_floats(const TensorType& type, std::span<const float> floats) {
    Tensor tensor(type);
    const int64_t width = type.shape.width();
    for (int64_t row = 0; row < type.shape.rows(); ++row) {
      info(type.dtype)
          .encode(floats.data() + row * width, width, tensor.data() + row * type.row_bytes());
    }
    return tensor;
  }

 private:
  TensorType type_;
  std::vector<std::byte> bytes_;
};

}  // namespace lockstep
