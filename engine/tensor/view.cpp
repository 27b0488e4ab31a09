#include "engine/tensor/view.h"

#include <cstring>
#include <utility>

#include "engine/base/error.h"

namespace lockstep {

Strides contiguous_strides(const TensorType& type) {
  Strides strides{};
  const int last = type.shape.rank() - 1;
  strides[last] = info(type.dtype).block_bytes;
  int64_t step = type.row_bytes();
  for (int axis = last - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= type.shape[axis];
  }
  return strides;
}

TensorView TensorView::contiguous(const TensorType& type, void* data) {
  return {static_cast<std::byte*>(data), type.dtype, false, type.shape, contiguous_strides(type)};
}

bool TensorView::is_contiguous() const {
  return !packed && strides == contiguous_strides(type());
}

bool TensorView::has_dense_rows() const {
  return !packed && strides[shape.rank() - 1] == info(dtype).block_bytes;
}

TensorView TensorView::slice(int axis, int64_t first, int64_t count) const {
  LOCKSTEP_ASSERT(!packed && first >= 0 && first + count <= shape[axis]);
  LOCKSTEP_ASSERT(axis + 1 < shape.rank() || !is_quantised(dtype));
  TensorView result = *this;
  result.data += first * strides[axis];
  result.shape[axis] = count;
  return result;
}

TensorView TensorView::transposed(int first_axis, int second_axis) const {
  LOCKSTEP_ASSERT(!packed && !is_quantised(dtype));
  TensorView result = *this;
  std::swap(result.shape[first_axis], result.shape[second_axis]);
  std::swap(result.strides[first_axis], result.strides[second_axis]);
  return result;
}

TensorView TensorView::broadcast(const Shape& target) const {
  TensorView result{data, dtype, packed, target, {}};
  const int missing = target.rank() - shape.rank();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    result.strides[axis + missing] = shape[axis] == target[axis + missing] ? strides[axis] : 0;
  }
  return result;
}

void copy_elements(const TensorView& source, const TensorView& destination) {
  LOCKSTEP_ASSERT(source.type() == destination.type() && !source.packed && !destination.packed);
  const DTypeInfo& type = info(source.dtype);
  const bool dense = source.has_dense_rows() && destination.has_dense_rows();
  const int64_t pieces = dense ? 1 : source.shape.width() / type.block_size;
  const int64_t piece_bytes = dense ? source.type().row_bytes() : type.block_bytes;
  for (int64_t row = 0; row < source.shape.rows(); ++row) {
    const Row<std::byte> from = source.row<std::byte>(row);
    const Row<std::byte> to = destination.row<std::byte>(row);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      std::memcpy(&to[piece], &from[piece], piece_bytes);
    }
  }
}

}  // namespace lockstep
