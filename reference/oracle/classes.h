// The precision classes of a kernel that declares nothing, as those of another engine do not.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "reference/oracle/truth.h"

namespace lockstep::oracle {

struct PrecisionClass {
  std::string_view name;
  std::function<Truth()> truth;
  /// Its worst case allows almost anything, so it holds by its RMS score.
  bool by_rms = false;
};

/// Their functions refer to the operands that they were made from.
struct PrecisionClasses {
  std::vector<PrecisionClass> known;  ///< The finest first; the very first rounds no operand.
  /// Half a step of the coarsest class that such a kernel could have. Only a bug lies outside it.
  std::function<Truth()> envelope;
};

/// Of weight [rows, width] and x [tokens, width]. Sums in F16 are among them for F16 weights, and
/// for any where `f16_outputs` says that every output is an F16 number.
PrecisionClasses product_classes(const Array& weight, const Array& x, bool f16_outputs,
                                 ThreadPool& pool);

/// Of one token's queries [heads, width], and the keys and values [kv_heads, count, width] that it
/// sees.
PrecisionClasses attention_classes(const Array& queries, const Array& keys, const Array& values,
                                   float scale, ThreadPool& pool);

/// Of a norm or a softmax, with sums in any order and functions that are a few ulps off.
PrecisionClasses row_classes(const Op& op, const Array& x, ThreadPool& pool);

}  // namespace lockstep::oracle
