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

  using Sgemm = void(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
                     const float* a, int lda, const float* b, int ldb, float beta, float* c,
                     int ldc);

 private:
  Library(void* handle, const std::string& path);

  Sgemm* sgemm_ = nullptr;
  void (*set_threads_)(int) = nullptr;
  int (*get_threads_)() = nullptr;
  Facts facts_;
};

}  // namespace lockstep::blas
