// A CBLAS library, opened at run time. It need only export cblas_sgemm.
#pragma once

#include <cstdint>
#include <string>

#include "engine/runtime/backend.h"

namespace lockstep::blas {

/// Row-major floats.
struct Matrix {
  float* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;  ///< Floats from row to row.
};

class Library {
 public:
  /// `path` is as for load_library(). An empty `core` leaves the core type to the library; one that
  /// the library or the processor lacks is Unavailable.
  static const Library& open(const std::string& path, const std::string& core);

  /// Its name and version, and the core type that it chose, as far as it tells.
  const Facts& facts() const { return facts_; }

  /// Asks for `threads`, and returns the number in effect: zero if the library offers no control.
  int use_threads(int threads) const;

  /// c = a b, with either transposed. Extents and strides must fit in an int.
  void multiply(const Matrix& a, bool transpose_a, const Matrix& b, bool transpose_b,
                const Matrix& c) const;

  /// Each integer has a register or stack slot of 64 bits to itself on x86-64 and Arm. So one call
  /// serves a library that reads all of it (ILP64) and one that reads the lower half.
  using Sgemm = void(int order, int transpose_a, int transpose_b, int64_t m, int64_t n, int64_t k,
                     float alpha, const float* a, int64_t lda, const float* b, int64_t ldb,
                     float beta, float* c, int64_t ldc);

 private:
  Library(void* handle, const std::string& path);

  Sgemm* sgemm_ = nullptr;
  void (*set_threads_)(int64_t) = nullptr;
  int (*get_threads_)() = nullptr;
  Facts facts_;
};

}  // namespace lockstep::blas
