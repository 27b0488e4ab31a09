// The operands of an expert_matmul call, by name. An assignment is one token with one of its
// experts; they are numbered as the rows of the output are.
#pragma once

#include "engine/backends/weight_pieces.h"
#include "engine/runtime/kernel.h"

namespace lockstep {

struct ExpertCall {
  /// `panel_rows` are those of the device's packed matrices.
  ExpertCall(const KernelCall& call, int64_t panel_rows)
      : weights(call.inputs[0]),
        x(call.inputs[1]),
        routes(call.inputs[2]),
        output(call.output),
        matrix_bytes(weights.packed ? padded_matrix_bytes(weights.type(), panel_rows)
                                    : weights.strides[0]) {
    if (x.shape.rank() == 2) {
      x.shape = {x.shape[0], chosen(), width()};
      x.strides = {x.strides[0], 0, x.strides[1]};
    }
  }

  int64_t experts() const { return weights.shape[0]; }
  int64_t rows() const { return weights.shape[1]; }
  int64_t width() const { return weights.shape[2]; }
  int64_t chosen() const { return routes.shape[2]; }
  int64_t assignments() const { return output.shape.rows(); }

  TensorView matrix(int64_t expert) const {
    return {weights.data == nullptr ? nullptr : weights.data + expert * matrix_bytes,
            weights.dtype,
            weights.packed,
            {rows(), width()},
            {weights.strides[1], weights.strides[2]}};
  }

  /// A Matmul of one expert's matrix by `count` contiguous rows, into contiguous rows.
  KernelCall matmul_call(const KernelCall& call, int64_t expert, int64_t count, std::byte* from,
                         std::byte* to) const {
    static const Op kMatmul = Matmul{};
    return {
        .op = &kMatmul,
        .node = call.node,
        .inputs = {matrix(expert), TensorView::contiguous({DType::kF32, {count, width()}}, from)},
        .input_count = 2,
        .output = TensorView::contiguous({DType::kF32, {count, rows()}}, to),
        .tokens = count,
        .stream = call.stream};
  }

  TensorView weights;
  TensorView x;  ///< With a row for each assignment.
  TensorView routes;
  TensorView output;
  int64_t matrix_bytes;
};

/// Hands out the parts of a kernel's scratch. With null memory it only counts their bytes.
class ScratchParts {
 public:
  explicit ScratchParts(std::byte* memory) : memory_(memory) {}

  template <typename Element = std::byte>
  Element* take(int64_t count) {
    std::byte* part = memory_ == nullptr ? nullptr : memory_ + bytes_;
    bytes_ += round_up(count * int64_t{sizeof(Element)}, kAlignment);
    return reinterpret_cast<Element*>(part);
  }

  int64_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  int64_t bytes_ = 0;
};

}  // namespace lockstep
