// NumPy's .npy files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "engine/base/file.h"

namespace lockstep {

/// Writes a float32 matrix row by row.
class NpyWriter {
 public:
  NpyWriter(const std::filesystem::path& path, int64_t rows, int64_t width);

  void append_row(std::span<const float> row);
  /// Makes the file appear. Every row must have been appended.
  void commit();

 private:
  AtomicFile file_;
  int64_t rows_left_;
  int64_t width_;
};

}  // namespace lockstep
