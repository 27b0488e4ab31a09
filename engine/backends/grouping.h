// Which rows of a broadcast_back's gradient make each row of its sums, and in which order.
#pragma once

#include "engine/base/portable.h"
#include "engine/tensor/view.h"

namespace lockstep {

/// A sum's terms are in the order of their indices, the last axis running fastest.
class Grouping {
 public:
  /// The outer axes of `terms` are summed to those of `sums`.
  Grouping(const TensorView& terms, const Shape& sums) {
    const int outer = sums.rank() - 1;
    for (int axis = 0; axis < outer; ++axis) {
      axes_[kAxes - outer + axis] = {sums[axis], terms.shape[axis] / sums[axis],
                                     terms.strides[axis]};
    }
  }

  LOCKSTEP_INLINE int64_t terms() const { return axes_[0].group * axes_[1].group * axes_[2].group; }

  /// The place of one term.
  struct Cursor {
    int64_t offset = 0;  ///< Of its row, in bytes.
    int64_t middle = 0;
    int64_t inner = 0;
  };

  LOCKSTEP_INLINE Cursor find(int64_t row, int64_t term) const {
    const auto& [outer, middle, inner] = axes_;
    Cursor at{0, term / inner.group % middle.group, term % inner.group};
    at.offset = outer.offset(row / inner.sums / middle.sums, term / inner.group / middle.group) +
                middle.offset(row / inner.sums % middle.sums, at.middle) +
                inner.offset(row % inner.sums, at.inner);
    return at;
  }

  LOCKSTEP_INLINE void advance(Cursor& at) const {
    const auto& [outer, middle, inner] = axes_;
    at.offset += inner.stride;
    if (++at.inner < inner.group) {
      return;
    }
    at.inner = 0;
    at.offset += middle.stride - inner.group * inner.stride;
    if (++at.middle == middle.group) {
      at.middle = 0;
      at.offset += outer.stride - middle.group * middle.stride;
    }
  }

 private:
  static constexpr int kAxes = kMaxRank - 1;

  struct Axis {
    int64_t sums = 1;
    int64_t group = 1;
    int64_t stride = 0;

    LOCKSTEP_INLINE int64_t offset(int64_t sum, int64_t member) const {
      return (sum * group + member) * stride;
    }
  };

  Axis axes_[kAxes];
};

/// Where a broadcast_back that sums along rows keeps those sums, which are then its terms.
inline TensorView row_sums_of(const TensorView& gradient, std::byte* memory) {
  TensorType type = gradient.type();
  type.shape[type.shape.rank() - 1] = 1;
  return TensorView::contiguous(type, memory);
}

}  // namespace lockstep
