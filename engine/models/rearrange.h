// Rearrangements that bring a checkpoint's tensors into GGUF's order.
#pragma once

#include <array>
#include <vector>

#include "engine/tensor/source.h"

namespace lockstep {

/// For a layer that is stored [inputs, outputs]. A vector stays as it is.
TensorSource transposed_matrix(const TensorSource& source);

/// Reorders each head's rows from RoPE's half-split pairs to adjacent ones.
TensorSource adjacent_pairs(const TensorSource& source, int64_t head_dim);

/// Matrices of one type as [matrices, rows, width].
TensorSource stacked(std::vector<TensorSource> matrices);

/// `count` rows of a matrix from `first` on, or so many values of a vector of floats.
TensorSource part_of(const TensorSource& source, int64_t first, int64_t count);

/// The upper and the lower rows of each matrix of [matrices, rows, width].
std::array<TensorSource, 2> matrix_halves(const TensorSource& source);

/// The reverse of stacked().
std::vector<TensorSource> unstacked(const TensorSource& source);

/// Of a matrix: the even rows if `first` is 0, and the odd ones if it is 1.
TensorSource every_other_row(const TensorSource& source, int64_t first);

}  // namespace lockstep
