// A tensor that is read on demand, row by row: from a file, a generator or another source.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "engine/tensor/shape.h"

namespace lockstep {

struct TensorSource {
  TensorType type;
  /// Writes rows [first, first + count) in GGUF's layout. It gives the same bytes every time, and
  /// is safe from several threads at once.
  std::function<void(int64_t first, int64_t count, std::byte* destination)> read_rows;

  std::vector<std::byte> read(int64_t first, int64_t count) const;
  std::vector<std::byte> read_all() const { return read(0, type.shape.rows()); }

  /// How many rows to read at a time: about a megabyte, and a multiple of `multiple`.
  int64_t rows_per_piece(int64_t multiple = 1) const;
};

/// A source that owns its bytes.
TensorSource source_from_bytes(const TensorType& type, std::vector<std::byte> bytes);

/// `source` in another type, by way of F32. Its rows must be whole blocks of that type.
TensorSource converted(const TensorSource& source, DType dtype);

}  // namespace lockstep
