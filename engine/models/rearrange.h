// Rearrangements that bring a checkpoint's tensors into GGUF's order.
#pragma once

#include <array>
#include <vector>

#include "engine/tensor/source.h"

namespace lockstep {

/// For a layer that is stored [inputs, outputs]. A vector stays as it is.
TensorSource transposed_matrix(const TensorSource& source);

/// From an index of the result to that of the source.
using Order = std::function<int64_t(int64_t)>;

/// The rows of a matrix, or the values of a vector.
TensorSource reordered_rows(const TensorSource& source, const Order& stored_index);
/// A quantised matrix becomes F32.
TensorSource reordered_columns(const TensorSource& given, const Order& stored_index);

/// A vector as F32, with each value put through `function`.
TensorSource mapped_vector(const TensorSource& source, float (*function)(float));
/// Some folders have each norm's weights less one, and GGUF has them whole.
TensorSource plus_one(const TensorSource& source);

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
