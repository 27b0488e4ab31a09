// A strided window on memory that something else owns.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "engine/tensor/shape.h"

namespace lockstep {

/// Bytes from one index to the next along each axis; along a quantised row, from block to block.
using Strides = std::array<int64_t, kMaxRank>;

Strides contiguous_strides(const TensorType& type);

/// The elements along the last axis.
template <typename Element>
struct Row {
  std::byte* data;
  int64_t stride;
  int64_t size;

  Element& operator[](int64_t index) const {
    return *reinterpret_cast<Element*>(data + index * stride);
  }
};

struct TensorView {
  std::byte* data = nullptr;  ///< In the memory of some device.
  DType dtype = DType::kF32;
  /// A weight in its device's own layout, to which the strides do not apply.
  bool packed = false;
  Shape shape;
  Strides strides{};

  static TensorView contiguous(const TensorType& type, void* data);

  TensorType type() const { return {dtype, shape}; }
  bool is_contiguous() const;
  /// Whether each row's elements follow one another, wherever the rows lie.
  bool has_dense_rows() const;

  /// Bytes from `data` to a row, counting rows across all the outer axes.
  int64_t row_offset(int64_t row) const {
    int64_t offset = 0;
    for (int axis = shape.rank() - 2; axis > 0; --axis) {
      offset += row % shape[axis] * strides[axis];
      row /= shape[axis];
    }
    return offset + row * strides[0];
  }

  template <typename Element>
  Row<Element> row(int64_t index) const {
    return {data + row_offset(index), strides[shape.rank() - 1], shape.width()};
  }

  template <typename Element>
  Element& at(int64_t i, int64_t j = 0, int64_t k = 0, int64_t l = 0) const {
    std::byte* address = data + i * strides[0] + j * strides[1] + k * strides[2] + l * strides[3];
    return *reinterpret_cast<Element*>(address);
  }

  /// Indices [first, first + count) of `axis`.
  TensorView slice(int axis, int64_t first, int64_t count) const;
  TensorView transposed(int first_axis, int second_axis) const;
  /// This view repeated to fill `target`. Axes line up from the last; those of extent 1 repeat.
  TensorView broadcast(const Shape& target) const;
};

/// Copies between two views of one type in host memory.
void copy_elements(const TensorView& source, const TensorView& destination);

}  // namespace lockstep
