#include "harness/trace/compare.h"

#include <algorithm>
#include <map>

#include "engine/base/error.h"

namespace lockstep {
namespace {

/// One token's row in each trace.
struct RowPair {
  int64_t a = 0;
  int64_t b = 0;
};

using RowPairs = std::vector<RowPair>;

/// In the order of `a`.
RowPairs line_up(const std::vector<TraceRow>& a, const std::vector<TraceRow>& b) {
  std::map<std::pair<int32_t, int32_t>, int64_t> rows_in_b;
  for (int64_t row = 0; row < std::ssize(b); ++row) {
    rows_in_b.emplace(std::pair(b[row].sequence, b[row].position), row);
  }
  RowPairs pairs;
  for (int64_t row = 0; row < std::ssize(a); ++row) {
    const auto found = rows_in_b.find({a[row].sequence, a[row].position});
    if (found == rows_in_b.end()) {
      continue;
    }
    if (const int32_t other = b[found->second].token; other != a[row].token) {
      refuse(
          "the traces are of different input: sequence {}, position {} holds token {} in the "
          "first and {} in the second",
          a[row].sequence, a[row].position, a[row].token, other);
    }
    pairs.push_back({row, found->second});
  }
  return pairs;
}

/// Every pairing of the traces' lists of rows: one engine may keep for all tokens a node that
/// another keeps for its outputs.
class Alignment {
 public:
  Alignment(const Trace& a, const Trace& b)
      : tokens_(line_up(a.tokens, b.tokens)),
        outputs_(line_up(a.outputs, b.outputs)),
        outputs_to_tokens_(line_up(a.outputs, b.tokens)),
        tokens_to_outputs_(line_up(a.tokens, b.outputs)) {}

  const RowPairs& tokens() const { return tokens_; }
  const RowPairs& outputs() const { return outputs_; }

  const RowPairs& of(const TracedNode& a, const TracedNode& b) const {
    if (a.per_output) {
      return b.per_output ? outputs_ : outputs_to_tokens_;
    }
    return b.per_output ? tokens_to_outputs_ : tokens_;
  }

 private:
  RowPairs tokens_;
  RowPairs outputs_;
  RowPairs outputs_to_tokens_;
  RowPairs tokens_to_outputs_;
};

Overlap overlap(size_t shared, size_t in_a, size_t in_b) {
  return {static_cast<int64_t>(shared), static_cast<int64_t>(in_a - shared),
          static_cast<int64_t>(in_b - shared)};
}

/// Rows are flattened, so [heads, width] meets [heads * width].
std::optional<Difference> compare_values(const Tensor& a, const Tensor& b, const RowPairs& pairs) {
  const int64_t width = a.shape().elements() / a.shape()[0];
  if (width != b.shape().elements() / b.shape()[0]) {
    return std::nullopt;
  }
  DifferenceMeter meter;
  for (const RowPair& pair : pairs) {
    meter.add(b.values<float>().subspan(pair.b * width, width),
              a.values<float>().subspan(pair.a * width, width));
  }
  Difference difference = meter.result();
  if (difference.first) {
    int64_t& index = difference.first->index;
    index = pairs[index / width].a * width + index % width;
  }
  return difference;
}

NodeDifference compare_rows(const TracedNode& a, const TracedNode& b, const RowPairs& pairs) {
  NodeDifference difference;
  difference.rows = std::ssize(pairs);
  for (const RowPair& pair : pairs) {
    if (a.digests[pair.a] != b.digests[pair.b] && difference.differing++ == 0) {
      difference.first_row = pair.a;
      difference.first_row_in_b = pair.b;
    }
  }
  if (a.values && b.values) {
    difference.values = compare_values(*a.values, *b.values, pairs);
  }
  return difference;
}

[[noreturn]] void refuse_disjoint(const TraceComparison& comparison) {
  const char* cause = "each node that both list is absent from one, or has no row in both";
  if (comparison.tokens.shared == 0) {
    cause = "no sequence and position is in both";
  } else if (comparison.names.shared == 0) {
    cause = "no node has the same name in both";
  }
  refuse("the traces have nothing in common: {}", cause);
}

}  // namespace

const NodeDifference* TraceComparison::first() const {
  const auto found =
      std::ranges::find_if(nodes, [](const NodeDifference& node) { return node.differing > 0; });
  return found == nodes.end() ? nullptr : &*found;
}

TraceComparison compare_traces(const Trace& a, const Trace& b) {
  const Alignment alignment(a, b);
  std::map<std::string_view, size_t> nodes_in_b;
  for (size_t index = 0; index < b.nodes.size(); ++index) {
    nodes_in_b.emplace(b.nodes[index].name, index);
  }

  TraceComparison comparison;
  for (size_t index = 0; index < a.nodes.size(); ++index) {
    const TracedNode& node = a.nodes[index];
    const auto found = nodes_in_b.find(node.name);
    if (found == nodes_in_b.end()) {
      continue;
    }
    const TracedNode& other = b.nodes[found->second];
    RowPairs pairs = alignment.of(node, other);
    std::erase_if(pairs, [&](const RowPair& pair) {
      return pair.a >= std::ssize(node.digests) || pair.b >= std::ssize(other.digests);
    });
    if (pairs.empty()) {
      ++comparison.absent;
      continue;
    }
    NodeDifference& difference = comparison.nodes.emplace_back(compare_rows(node, other, pairs));
    difference.node = index;
    difference.node_in_b = found->second;
  }

  comparison.names =
      overlap(comparison.nodes.size() + comparison.absent, a.nodes.size(), b.nodes.size());
  comparison.tokens = overlap(alignment.tokens().size(), a.tokens.size(), b.tokens.size());
  comparison.outputs = overlap(alignment.outputs().size(), a.outputs.size(), b.outputs.size());
  if (comparison.nodes.empty()) {
    refuse_disjoint(comparison);
  }
  return comparison;
}

}  // namespace lockstep
