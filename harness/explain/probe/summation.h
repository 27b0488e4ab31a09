// Reveals the order in which a black box adds the terms of a dot product, by cancellation: among
// ones, put +M at i and -M at j, and the sum counts the terms that are not under the node where the
// two meet. The method is FPRev's (Xie, Gao, Wang and Xue, USENIX ATC 2025).
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

/// One call that makes several sums at once, such as one token's outputs of a matrix product.
struct Summer {
  int64_t terms = 0;   ///< In each sum.
  int64_t sums = 0;    ///< In each call. They need not all have the same order.
  int64_t target = 0;  ///< The sum whose order is wanted.
  /// Whether terms are narrowed to the range of F16 on the way in. They may lose all but 8
  /// significant bits in any case.
  bool half_range = false;
  /// From [sums, terms], row-major, to [sums]. A call may take a tenth of a second.
  std::function<std::vector<float>(std::span<const float> terms)> add;
};

/// Leaves are 0 to terms - 1, and node `terms + i` adds those that `additions[i]` lists. Children
/// come before their parent, and the last is the root. More than two are one fused addition, as in
/// a tensor core.
struct SumTree {
  int64_t terms = 0;
  std::vector<std::vector<int64_t>> additions;

  bool operator==(const SumTree& other) const = default;
};

struct SumOrder {
  /// "16 interleaved sums, joined pairwise", or "not known: " and the reason.
  std::string words;
  bool known = false;
  /// Canonical, so that equal orders have equal trees. Without additions if the order is not known.
  SumTree tree;
  /// Whether float32 additions in this order gave the box's own bits on random terms.
  bool confirmed = false;
};

SumOrder reveal_order(const Summer& summer);

}  // namespace lockstep
