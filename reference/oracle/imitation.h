// Puts an engine's kind of rounding into a float64 evaluation. The result does not have the
// engine's bits, but is about as far from the truth as a right engine of that kind.
#pragma once

#include <compare>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/math/random.h"
#include "reference/oracle/array.h"
#include "reference/oracle/graph.h"
#include "reference/oracle/precision.h"

namespace lockstep::oracle {

/// The coarsest precision of each kind of op.
struct Rounding {
  Precision matmul = Precision::kF32;
  Precision attention = Precision::kF32;
  Precision other = Precision::kF32;     ///< Norms, RoPE and activations.
  Precision residual = Precision::kF32;  ///< If it is not kF32, every value is stored in it.
  int32_t shifts = 0;                    ///< Each of which has rounded the cached keys again.
  Precision logits = Precision::kF32;    ///< Their format. It does not count in coarsest().
  int32_t cache_bits = 0;                ///< If the cache is quantised, in blocks.

  Precision coarsest() const;
  Rounding with_coarser_of(const Rounding& more) const;

  auto operator<=>(const Rounding& rounding) const = default;
};

class Imitation {
 public:
  /// Draw 0 rounds as the formats do. Each later one rounds to other steps of about the same size,
  /// and so has other errors.
  Imitation(const Rounding& rounding, int64_t draw);

  // For the hooks of a GraphRequest.
  void before(const Node& node, std::vector<Array>& inputs);
  void after(const Node& node, Array& output);
  /// For a model with recurrent state, in which errors add up. Rounds that state, and from now on
  /// errs alike on equal values, as an engine does.
  void round_state(GraphRequest& request);

 private:
  void round(Array& array, Precision precision) const;
  void round_to_int8(Array& x, DType weight_type) const;
  void round_to_int16(Array& x);
  void round_to_blocks(Array& array, int32_t bits) const;
  void round_cells(Array& cells, DType cache_type);
  void add_sum_errors(Array& sums, Precision precision);

  math::Random errors_of(double value) const;

  Rounding rounding_;
  uint64_t draw_;
  math::Random random_;
  double stretch_;
  bool repeats_errors_ = false;
  // Of the node that is running.
  Precision precision_ = Precision::kF32;
  std::vector<double> terms_;  ///< In the sums of each token, or of all.
};

}  // namespace lockstep::oracle
