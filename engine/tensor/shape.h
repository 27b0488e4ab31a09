// Shapes, outermost axis first, and the type of a tensor.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "engine/tensor/dtype.h"

namespace lockstep {

inline constexpr int kMaxRank = 4;

/// Extents that a graph leaves open. They are negative, so that they equal only themselves.
enum Symbol : int64_t {
  kTokens = -1,       ///< Tokens in an evaluation.
  kOutputs = -2,      ///< Tokens whose logits are wanted.
  kPages = -3,        ///< Pages in the KV cache.
  kSequences = -4,    ///< Rows of the page table.
  kBlocks = -5,       ///< Columns of the page table: the pages that one sequence can have.
  kWindowPages = -6,  ///< Pages in the KV cache of a layer that has a window.
};

/// A number for each Symbol.
struct Counts {
  int64_t tokens = 0;
  int64_t outputs = 0;
  int64_t pages = 0;
  int64_t sequences = 0;
  int64_t blocks = 0;
  int64_t window_pages = pages;
};

class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> extents);

  int rank() const { return rank_; }
  int64_t operator[](int axis) const { return extents_[axis]; }
  int64_t& operator[](int axis) { return extents_[axis]; }
  void push_back(int64_t extent);

  /// The last extent. A row runs along the last axis.
  int64_t width() const { return extents_[rank_ - 1]; }
  int64_t rows() const;
  int64_t elements() const { return rows() * width(); }

  /// This shape with every Symbol replaced.
  Shape bound(const Counts& counts) const;

  /// "[tokens, 576]".
  std::string to_string() const;

  bool operator==(const Shape& other) const = default;

 private:
  std::array<int64_t, kMaxRank> extents_{};
  int rank_ = 0;
};

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  int64_t row_bytes() const { return bytes_of(dtype, shape.width()); }
  int64_t bytes() const { return shape.rows() * row_bytes(); }

  /// "q8_0[576, 1536]".
  std::string to_string() const;

  bool operator==(const TensorType& other) const = default;
};

}  // namespace lockstep
