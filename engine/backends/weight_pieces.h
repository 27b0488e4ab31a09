// How a device reads a weight: in pieces of whole panels, each within one matrix.
#pragma once

#include "engine/base/portable.h"
#include "engine/base/thread_pool.h"
#include "engine/tensor/source.h"

namespace lockstep {

/// The bytes of one matrix of a weight, which is padded to whole panels. Experts' follow in turn.
inline int64_t padded_matrix_bytes(const TensorType& type, int64_t panel_rows) {
  const int rank = type.shape.rank();
  return round_up(rank > 1 ? type.shape[rank - 2] : 1, panel_rows) * type.row_bytes();
}

class WeightPieces {
 public:
  WeightPieces(const TensorSource& source, int64_t panel_rows)
      : rows_(source.type.shape.rank() > 1 ? source.type.shape[source.type.shape.rank() - 2] : 1),
        matrices_(source.type.shape.rows() / rows_),
        piece_rows_(source.rows_per_piece(panel_rows)),
        row_bytes_(source.type.row_bytes()),
        matrix_bytes_(padded_matrix_bytes(source.type, panel_rows)) {}

  int64_t bytes() const { return matrices_ * matrix_bytes_; }

  /// Calls `load(first, count, offset)` for the source's rows and their place on the device.
  template <typename Load>
  void for_each(ThreadPool& pool, const Load& load) const {
    const int64_t pieces = ceil_div(rows_, piece_rows_);
    pool.for_each(matrices_ * pieces, [&](int64_t task, int /*worker*/) {
      const int64_t matrix = task / pieces;
      const int64_t first = task % pieces * piece_rows_;
      load(matrix * rows_ + first, min64(piece_rows_, rows_ - first),
           matrix * matrix_bytes_ + first * row_bytes_);
    });
  }

 private:
  int64_t rows_;
  int64_t matrices_;
  int64_t piece_rows_;
  int64_t row_bytes_;
  int64_t matrix_bytes_;
};

}  // namespace lockstep
