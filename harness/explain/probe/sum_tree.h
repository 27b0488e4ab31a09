// Walks over a SumTree. A sequential sum is as deep as it is long, so none of them recurses.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "harness/explain/probe/summation.h"

namespace lockstep {

inline int64_t node_count(const SumTree& tree) {
  return tree.terms + std::ssize(tree.additions);
}

/// Empty for a leaf.
std::span<const int64_t> children_of(const SumTree& tree, int64_t node);

/// The leaves under a node.
struct LeafSpan {
  int64_t count = 0;
  int64_t least = 0;
  int64_t greatest = 0;
  int64_t depth = 0;  ///< The most additions between the node and one of them.

  bool contiguous() const { return greatest - least + 1 == count; }
};

/// One for each node.
std::vector<LeafSpan> leaf_spans(const SumTree& tree);

/// One for each node; the root's is -1.
std::vector<int64_t> parents_of(const SumTree& tree);

/// Depth first, so that the leaves of any node stand together.
std::vector<int64_t> leaves_in_order(const SumTree& tree);

/// The same order of summation, with additions sorted by their count of leaves and then by their
/// least leaf, and children by their least leaf. The additions may come in any order that has
/// children before parents.
SumTree canonical(const SumTree& tree);

bool is_binary(const SumTree& tree);

/// The float32 sum of `terms` in the order of a binary tree.
float add_in_order(const SumTree& tree, std::span<const float> terms);

struct TreePart {
  std::vector<int64_t> leaves;  ///< Ascending, as the whole tree numbers them.
  SumTree tree;                 ///< Its leaf i is `leaves[i]`.
};

struct TreeCut {
  std::vector<TreePart> parts;  ///< By their least leaf.
  SumTree top;                  ///< Its leaf i is `parts[i]`.
};

/// Cuts a tree into its largest subtrees in which every addition is marked in `inside`, which has
/// an entry for each node.
TreeCut cut_tree(const SumTree& tree, std::vector<bool> inside);

/// Says no more than the tree shows, and may say less: compare trees, not words.
///
/// - Of n "interleaved sums", term i goes to sum i mod n; with "runs of r", to sum i / r mod n.
/// - "Panels" are ranges of terms, each summed by itself.
/// - Sums and panels are joined first to last, unless the words say how. "Joined pairwise" is any
///   balanced tree, whichever sums it pairs.
/// - What fits no pattern is "an irregular tree of depth 12".
std::string order_words(const SumTree& tree);

}  // namespace lockstep
