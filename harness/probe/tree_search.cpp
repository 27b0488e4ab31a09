#include "harness/probe/tree_search.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include <fmt/core.h>

#include "harness/probe/sum_tree.h"

namespace lockstep {
namespace {

constexpr int64_t kNoParent = -1;

[[noreturn]] void fit_no_tree(TermPair pair, int64_t size, int64_t expected) {
  throw UnknownOrder(
      fmt::format("the counts fit no tree (terms {} and {} meet in a sum of {}, not {})",
                  pair.first, pair.second, size, expected));
}

/// Breadth first: each round asks about every set of leaves whose shape is still open.
class Search {
 public:
  explicit Search(int64_t terms) : terms_(terms) {
    std::vector<int64_t> leaves(terms);
    std::iota(leaves.begin(), leaves.end(), 0);
    open(std::move(leaves), kNoParent);
  }

  bool finished() const { return open_.empty(); }

  /// A random pivot halves a sequential sum on average, whichever way that runs.
  void round(const MeetingSizes& ask, math::Random& random) {
    std::vector<OpenSet> sets = std::exchange(open_, {});
    std::vector<TermPair> pairs;
    for (OpenSet& set : sets) {
      std::swap(set.leaves[random.below(std::ssize(set.leaves))], set.leaves.back());
      set.pivot = set.leaves.back();
      set.leaves.pop_back();
      for (const int64_t leaf : set.leaves) {
        pairs.push_back({set.pivot, leaf});
      }
    }
    const std::vector<int64_t> sizes = ask(pairs);
    auto size = sizes.begin();
    for (const OpenSet& set : sets) {
      Groups groups;
      for (const int64_t leaf : set.leaves) {
        groups[*size++].push_back(leaf);
      }
      climb(set, std::move(groups));
    }
  }

  SumTree tree() const {
    // A child has fewer leaves than its parent.
    std::vector<int64_t> order(additions_.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int64_t left, int64_t right) {
      return additions_[left].size < additions_[right].size;
    });
    SumTree sorted{.terms = terms_, .additions = {}};
    std::vector<int64_t> renamed(order.size());
    for (const int64_t index : order) {
      renamed[index] = node_count(sorted);
      for (int64_t& child : sorted.additions.emplace_back(additions_[index].children)) {
        child = child < terms_ ? child : renamed[child - terms_];
      }
    }
    return canonical(sorted);
  }

 private:
  struct Addition {
    int64_t size = 0;
    std::vector<int64_t> children;
  };

  /// The leaves of one child of `parent`, or of several if that addition is fused.
  struct OpenSet {
    std::vector<int64_t> leaves;
    int64_t parent = kNoParent;  ///< In `additions_`.
    int64_t pivot = 0;
  };

  /// Leaves by the size of the addition where they meet a pivot.
  using Groups = std::map<int64_t, std::vector<int64_t>>;

  void attach(int64_t node, int64_t parent) {
    if (parent != kNoParent) {
      additions_[parent].children.push_back(node);
    }
  }

  void open(std::vector<int64_t> leaves, int64_t parent) {
    if (leaves.size() == 1) {
      attach(leaves.front(), parent);
    } else {
      open_.push_back({.leaves = std::move(leaves), .parent = parent});
    }
  }

  /// Each group is what one addition on the way up from the pivot adds to it.
  void climb(const OpenSet& set, Groups groups) {
    int64_t node = set.pivot;
    int64_t below = 1;
    for (auto& [size, leaves] : groups) {
      if (set.parent != kNoParent && size == additions_[set.parent].size) {
        open(std::move(leaves), set.parent);
        continue;
      }
      below += std::ssize(leaves);
      if (size != below) {
        fit_no_tree({set.pivot, leaves.front()}, size, below);
      }
      const int64_t index = std::ssize(additions_);
      additions_.push_back({.size = size, .children = {node}});
      open(std::move(leaves), index);
      node = terms_ + index;
    }
    attach(node, set.parent);
  }

  int64_t terms_;
  std::vector<Addition> additions_;
  std::vector<OpenSet> open_;
};

void spot_check(const SumTree& tree, const MeetingSizes& ask, int64_t count, math::Random& random) {
  std::vector<TermPair> pairs(count);
  for (TermPair& pair : pairs) {
    pair.first = random.below(tree.terms);
    pair.second = (pair.first + 1 + random.below(tree.terms - 1)) % tree.terms;
  }
  const std::vector<int64_t> sizes = ask(pairs);
  const std::vector<int64_t> parents = parents_of(tree);
  const std::vector<LeafSpan> spans = leaf_spans(tree);
  for (int64_t index = 0; index < count; ++index) {
    int64_t left = pairs[index].first;
    int64_t right = pairs[index].second;
    while (left != right) {
      int64_t& lower = left < right ? left : right;
      lower = parents[lower];
    }
    if (sizes[index] != spans[left].count) {
      fit_no_tree(pairs[index], sizes[index], spans[left].count);
    }
  }
}

}  // namespace

SumTree search_tree(int64_t terms, const MeetingSizes& ask, int64_t spot_checks,
                    math::Random& random) {
  Search search(terms);
  while (!search.finished()) {
    search.round(ask, random);
  }
  SumTree tree = search.tree();
  if (terms > 1) {
    spot_check(tree, ask, spot_checks, random);
  }
  return tree;
}

}  // namespace lockstep
