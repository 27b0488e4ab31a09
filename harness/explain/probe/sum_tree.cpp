#include "harness/explain/probe/sum_tree.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/base/error.h"

namespace lockstep {

std::span<const int64_t> children_of(const SumTree& tree, int64_t node) {
  if (node < tree.terms) {
    return {};
  }
  return tree.additions[node - tree.terms];
}

std::vector<LeafSpan> leaf_spans(const SumTree& tree) {
  std::vector<LeafSpan> spans;
  spans.reserve(node_count(tree));
  for (int64_t leaf = 0; leaf < tree.terms; ++leaf) {
    spans.push_back({.count = 1, .least = leaf, .greatest = leaf});
  }
  for (const std::vector<int64_t>& children : tree.additions) {
    LeafSpan span{.least = tree.terms};
    for (const int64_t child : children) {
      span.count += spans[child].count;
      span.least = std::min(span.least, spans[child].least);
      span.greatest = std::max(span.greatest, spans[child].greatest);
      span.depth = std::max(span.depth, spans[child].depth + 1);
    }
    spans.push_back(span);
  }
  return spans;
}

std::vector<int64_t> parents_of(const SumTree& tree) {
  std::vector<int64_t> parents(node_count(tree), -1);
  for (int64_t node = tree.terms; node < node_count(tree); ++node) {
    for (const int64_t child : children_of(tree, node)) {
      parents[child] = node;
    }
  }
  return parents;
}

std::vector<int64_t> leaves_in_order(const SumTree& tree) {
  std::vector<int64_t> leaves;
  std::vector<int64_t> waiting = {node_count(tree) - 1};
  while (!waiting.empty()) {
    const int64_t node = waiting.back();
    waiting.pop_back();
    if (node < tree.terms) {
      leaves.push_back(node);
    }
    const std::span<const int64_t> children = children_of(tree, node);
    waiting.insert(waiting.end(), children.rbegin(), children.rend());
  }
  return leaves;
}

SumTree canonical(const SumTree& tree) {
  const std::vector<LeafSpan> spans = leaf_spans(tree);
  std::vector<int64_t> order(spans.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t left, int64_t right) {
    return std::pair(spans[left].count, spans[left].least) <
           std::pair(spans[right].count, spans[right].least);
  });

  SumTree result{.terms = tree.terms, .additions = {}};
  std::vector<int64_t> renamed(order.size());
  for (int64_t place = 0; place < std::ssize(order); ++place) {
    renamed[order[place]] = place;
    if (place < tree.terms) {
      continue;
    }
    std::vector<int64_t> children = tree.additions[order[place] - tree.terms];
    std::sort(children.begin(), children.end(),
              [&](int64_t left, int64_t right) { return spans[left].least < spans[right].least; });
    for (int64_t& child : children) {
      child = renamed[child];
    }
    result.additions.push_back(std::move(children));
  }
  return result;
}

bool is_binary(const SumTree& tree) {
  return std::ssize(tree.additions) == tree.terms - 1;
}

float add_in_order(const SumTree& tree, std::span<const float> terms) {
  LOCKSTEP_ASSERT(is_binary(tree) && std::ssize(terms) == tree.terms);
  std::vector<float> values(terms.begin(), terms.end());
  for (const std::vector<int64_t>& children : tree.additions) {
    values.push_back(values[children[0]] + values[children[1]]);
  }
  return values.back();
}

TreeCut cut_tree(const SumTree& tree, std::vector<bool> inside) {
  const int64_t nodes = node_count(tree);
  std::fill_n(inside.begin(), tree.terms, true);
  for (int64_t node = tree.terms; node < nodes; ++node) {
    for (const int64_t child : children_of(tree, node)) {
      inside[node] = inside[node] && inside[child];
    }
  }
  const std::vector<int64_t> parents = parents_of(tree);
  std::vector<int64_t> head(nodes);  // The root of the part that a node is in.
  for (int64_t node = nodes - 1; node >= 0; --node) {
    head[node] = parents[node] >= 0 && inside[parents[node]] ? head[parents[node]] : node;
  }

  TreeCut cut;
  std::vector<int64_t> in_top(nodes, -1);
  std::vector<int64_t> in_part(nodes, -1);
  for (int64_t leaf = 0; leaf < tree.terms; ++leaf) {
    if (in_top[head[leaf]] < 0) {
      in_top[head[leaf]] = cut.top.terms++;
      cut.parts.emplace_back();
    }
    TreePart& part = cut.parts[in_top[head[leaf]]];
    part.leaves.push_back(leaf);
    in_part[leaf] = part.tree.terms++;
  }
  for (int64_t node = tree.terms; node < nodes; ++node) {
    SumTree& owner = inside[node] ? cut.parts[in_top[head[node]]].tree : cut.top;
    std::vector<int64_t>& renamed = inside[node] ? in_part : in_top;
    renamed[node] = node_count(owner);
    std::vector<int64_t>& children = owner.additions.emplace_back();
    for (const int64_t child : children_of(tree, node)) {
      children.push_back(renamed[child]);
    }
  }
  return cut;
}

}  // namespace lockstep
