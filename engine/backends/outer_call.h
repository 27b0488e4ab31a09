// The operands of an out_prod call, whatever their rank and whichever way round they are given.
#pragma once

#include "engine/runtime/kernel.h"

namespace lockstep {

struct OuterCall {
  explicit OuterCall(const KernelCall& call)
      : op(call.parameters<OutProd>()),
        first(with_four_axes(call.inputs[0])),
        second(with_four_axes(call.inputs[1])),
        output(with_four_axes(call.output)) {}

  int64_t matrices() const { return output.shape[0] * output.shape[1]; }
  int64_t rows() const { return output.shape[2]; }
  int64_t columns() const { return output.shape[3]; }
  int64_t terms() const { return first.shape[op.first_transposed ? 3 : 2]; }

  /// How many matrices of `first` share one of `second`, along an outer axis.
  int64_t group(int axis) const { return first.shape[axis] / second.shape[axis]; }

  /// The matrix of an operand or of the output that has part in matmul `index`.
  TensorView matrix(const TensorView& all, int64_t index) const {
    const int64_t outer = index / output.shape[1] / (output.shape[0] / all.shape[0]);
    const int64_t inner = index % output.shape[1] / (output.shape[1] / all.shape[1]);
    return {all.data + outer * all.strides[0] + inner * all.strides[1],
            all.dtype,
            all.packed,
            {all.shape[2], all.shape[3]},
            {all.strides[2], all.strides[3]}};
  }

  OutProd op;
  TensorView first;
  TensorView second;
  TensorView output;

 private:
  static TensorView with_four_axes(const TensorView& view) {
    TensorView padded{view.data, view.dtype, view.packed, {1, 1, 1, 1}};
    const int missing = kMaxRank - view.shape.rank();
    for (int axis = missing; axis < kMaxRank; ++axis) {
      padded.shape[axis] = view.shape[axis - missing];
      padded.strides[axis] = view.strides[axis - missing];
    }
    return padded;
  }
};

}  // namespace lockstep
