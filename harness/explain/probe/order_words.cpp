// Describes an order of summation in a few words.
#include <algorithm>
#include <bit>
#include <optional>
#include <set>

#include <fmt/core.h>

#include "harness/explain/probe/sum_tree.h"

namespace lockstep {
namespace {

using Words = std::optional<std::string>;

constexpr const char* kSequential = "sequential";
constexpr const char* kReverse = "sequential in reverse";
constexpr const char* kShuffled = "sequential, out of order";
constexpr const char* kFused = "fused at once";

/// The words for a range of terms. Panels count as alike if only their tails differ.
struct Pattern {
  std::string body;
  std::string tail;
};

/// `nested` is set for a tree of partial sums, whose own joins must then be simple.
Words tree_words(const SumTree& tree, bool nested);

int64_t inner_children(const SumTree& tree, int64_t node) {
  const std::span<const int64_t> children = children_of(tree, node);
  return std::count_if(children.begin(), children.end(),
                       [&](int64_t child) { return child >= tree.terms; });
}

/// The parts are chains: each addition has one accumulator at most, and otherwise single terms.
TreeCut cut_into_chains(const SumTree& tree) {
  std::vector<bool> inside(node_count(tree));
  for (int64_t node = tree.terms; node < node_count(tree); ++node) {
    inside[node] = inner_children(tree, node) <= 1;
  }
  return cut_tree(tree, inside);
}

std::string fused_words(const std::vector<int64_t>& widths, bool ascending) {
  if (widths.size() == 1) {
    return kFused;
  }
  const int64_t widest = *std::max_element(widths.begin(), widths.end());
  const int64_t short_steps = std::ssize(widths) - std::count(widths.begin(), widths.end(), widest);
  const bool short_end = widths.front() < widest || widths.back() < widest;
  const bool even = short_steps == 0 || (short_steps == 1 && short_end);
  return fmt::format("fused steps of {}{} terms{}", even ? "" : "up to ", widest,
                     ascending ? "" : ", out of order");
}

Words chain_words(const SumTree& tree) {
  std::vector<int64_t> widths;
  const std::vector<LeafSpan> spans = leaf_spans(tree);
  bool ascending = true;
  bool descending = true;
  for (int64_t node = tree.terms; node < node_count(tree); ++node) {
    const int64_t accumulators = inner_children(tree, node);
    if (accumulators > 1) {
      return std::nullopt;
    }
    widths.push_back(std::ssize(children_of(tree, node)) - accumulators);
    ascending = ascending && spans[node].greatest == spans[node].count - 1;
    descending = descending && spans[node].least == tree.terms - spans[node].count;
  }
  if (!is_binary(tree)) {
    return fused_words(widths, ascending);
  }
  if (ascending) {
    return kSequential;
  }
  return descending ? kReverse : kShuffled;
}

/// Every addition halves its terms, or splits off a power of two as pairing level by level does.
bool is_balanced(const SumTree& tree) {
  const std::vector<LeafSpan> spans = leaf_spans(tree);
  const auto balanced = [&](const std::vector<int64_t>& children) {
    const auto [smaller, larger] = std::minmax(spans[children[0]].count, spans[children[1]].count);
    return larger - smaller <= 1 || std::has_single_bit(static_cast<uint64_t>(larger));
  };
  return is_binary(tree) && std::all_of(tree.additions.begin(), tree.additions.end(), balanced);
}

bool is_pairwise(const SumTree& tree) {
  const std::vector<LeafSpan> spans = leaf_spans(tree);
  return is_balanced(tree) && std::all_of(spans.begin(), spans.end(),
                                          [](const LeafSpan& span) { return span.contiguous(); });
}

/// The clause for a tree of partial sums: empty if they are added first to last.
Words join_words(const SumTree& top, bool nested) {
  const Words chain = chain_words(top);
  if (chain == kSequential) {
    return "";
  }
  if (chain == kReverse) {
    return ", joined in reverse";
  }
  if (chain == kShuffled) {
    return ", joined out of order";
  }
  if (chain == kFused) {
    return ", joined at once";
  }
  if (is_balanced(top)) {
    return ", joined pairwise";
  }
  if (const Words words = nested ? std::nullopt : tree_words(top, true)) {
    return fmt::format(", joined as ({})", *words);
  }
  return std::nullopt;
}

/// Takes off the last terms, if they are added one by one to the sum of all before them.
SumTree without_tail(const SumTree& tree) {
  std::vector<bool> inside(node_count(tree), true);
  int64_t node = node_count(tree) - 1;
  for (int64_t last = tree.terms - 1; children_of(tree, node).size() == 2; --last) {
    const std::span<const int64_t> children = children_of(tree, node);
    if (children[0] != last && children[1] != last) {
      break;
    }
    inside[node] = false;
    node = children[0] == last ? children[1] : children[0];
  }
  return cut_tree(tree, inside).parts.front().tree;
}

std::string tail_words(int64_t count) {
  if (count <= 1) {
    return count == 0 ? "" : ", then 1 more term";
  }
  return fmt::format(", then {} terms one by one", count);
}

/// The clause for the terms after the last full turn, if those do not go to the parts in turn.
/// Nothing if the parts are not interleaved sums.
Words lane_tail_words(const TreeCut& cut, int64_t terms, int64_t run) {
  const int64_t lanes = std::ssize(cut.parts);
  const int64_t turn = lanes * run;
  int64_t regular = terms;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    for (const int64_t leaf : cut.parts[lane].leaves) {
      if (leaf / run % lanes != lane) {
        regular = std::min(regular, leaf / turn * turn);
      }
    }
  }
  if (regular == terms) {
    return terms > turn ? Words("") : std::nullopt;
  }
  if (regular < 2 * turn || regular <= terms / 2) {
    return std::nullopt;
  }
  const int64_t takers =
      std::count_if(cut.parts.begin(), cut.parts.end(),
                    [&](const TreePart& part) { return part.leaves.back() >= regular; });
  return fmt::format(", a tail of {} in {} of them", terms - regular, takers);
}

std::optional<Pattern> lane_pattern(const TreeCut& cut, int64_t terms, bool nested) {
  if (cut.parts.size() < 2) {
    return std::nullopt;
  }
  const int64_t run = cut.parts[1].leaves.front();
  const Words tail = lane_tail_words(cut, terms, run);
  const Words each = chain_words(cut.parts.front().tree);
  const auto alike = [&](const TreePart& part) {
    return part.tree.terms <= 2 || chain_words(part.tree) == each;
  };
  if (!tail || !each || !std::all_of(cut.parts.begin(), cut.parts.end(), alike)) {
    return std::nullopt;
  }
  std::string body = fmt::format("{} interleaved sums", cut.parts.size());
  if (run > 1) {
    body += fmt::format(" of runs of {}", run);
  }
  if (*each != kSequential) {
    body += fmt::format(" ({})", *each);
  }
  const Words join = join_words(cut.top, nested);
  if (!join && terms < 2 * run * std::ssize(cut.parts)) {
    return std::nullopt;  // Sums of hardly more than one run each say nothing of such a tree.
  }
  return Pattern{body + join.value_or(", joined irregularly"), *tail};
}

/// Finds lanes so short that some hold one term, which a chain would swallow. The first term's
/// partner gives their number.
TreeCut cut_by_stride(const SumTree& tree) {
  const std::vector<LeafSpan> spans = leaf_spans(tree);
  const int64_t stride = spans[parents_of(tree).front()].greatest;
  std::vector<bool> inside(spans.size());
  for (int64_t node = tree.terms; node < node_count(tree); ++node) {
    const std::span<const int64_t> children = children_of(tree, node);
    inside[node] = std::all_of(children.begin(), children.end(), [&](int64_t child) {
      return (spans[child].least - spans[node].least) % stride == 0;
    });
  }
  return cut_tree(tree, inside);
}

/// A tree without panels: a chain, pairwise, or interleaved sums.
std::optional<Pattern> plain_pattern(const SumTree& tree, bool nested) {
  if (const Words chain = chain_words(tree)) {
    return Pattern{*chain, ""};
  }
  if (is_pairwise(tree)) {
    return Pattern{"pairwise", ""};
  }
  const SumTree body = without_tail(tree);
  std::optional<Pattern> lanes = lane_pattern(cut_into_chains(body), body.terms, nested);
  const std::optional<Pattern> short_lanes = lane_pattern(cut_by_stride(body), body.terms, nested);
  if (short_lanes && (!lanes || short_lanes->body.size() < lanes->body.size())) {
    lanes = short_lanes;
  }
  if (!lanes && is_pairwise(body)) {
    lanes = Pattern{"pairwise", ""};
  }
  if (lanes) {
    lanes->tail += tail_words(tree.terms - body.terms);
  }
  return lanes;
}

/// Cuts at every addition of two or more sums of ranges, unless it has `keep` terms or fewer.
TreeCut cut_into_panels(const SumTree& tree, int64_t keep) {
  const std::vector<LeafSpan> spans = leaf_spans(tree);
  std::vector<bool> inside(spans.size());
  for (int64_t node = tree.terms; node < node_count(tree); ++node) {
    const std::span<const int64_t> children = children_of(tree, node);
    const bool ranges = std::all_of(children.begin(), children.end(),
                                    [&](int64_t child) { return spans[child].contiguous(); });
    inside[node] = !ranges || inner_children(tree, node) <= 1 || spans[node].count <= keep;
  }
  return cut_tree(tree, inside);
}

/// The terms of the largest complete binary tree at the start, which would else be cut into pairs.
int64_t complete_prefix(const SumTree& tree) {
  int64_t terms = 1;
  for (const LeafSpan& span : leaf_spans(tree)) {
    const auto count = static_cast<uint64_t>(span.count);
    if (span.greatest == span.count - 1 && std::has_single_bit(count) &&
        std::countr_zero(count) == span.depth) {
      terms = std::max(terms, span.count);
    }
  }
  return is_binary(tree) ? terms : 1;
}

std::string size_words(const std::vector<TreePart>& panels) {
  std::set<int64_t> sizes;
  for (const TreePart& panel : panels) {
    sizes.insert(panel.tree.terms);
  }
  if (sizes.size() == 2) {
    return fmt::format("{} and {}", *sizes.rbegin(), *sizes.begin());
  }
  return fmt::format("{}{}", sizes.size() > 2 ? "up to " : "", *sizes.rbegin());
}

/// All panels have one pattern, but for the last, which may be too short to show it.
Words panel_words(const TreeCut& cut, bool nested) {
  if (cut.parts.size() < 2) {
    return std::nullopt;
  }
  std::vector<Pattern> patterns;
  for (const TreePart& panel : cut.parts) {
    const bool last = &panel == &cut.parts.back();
    const bool range = panel.leaves.back() - panel.leaves.front() + 1 == panel.tree.terms;
    const std::optional<Pattern> pattern = plain_pattern(panel.tree, nested);
    if (!range || !pattern || (panel.tree.terms == 1 && !last)) {
      return std::nullopt;
    }
    patterns.push_back(*pattern);
    if (!last && pattern->body != patterns.front().body) {
      return std::nullopt;
    }
  }
  const Words join = join_words(cut.top, nested);
  if (!join) {
    return std::nullopt;
  }
  const std::string& body = patterns.front().body;
  const char* pause = body.find(',') == std::string::npos ? "" : ",";
  std::string words =
      fmt::format("{}{} in panels of {}{}", body, pause, size_words(cut.parts), *join);
  if (patterns.back().body != body) {
    words += ", the last " + patterns.back().body;
  }
  const int64_t tails = std::count_if(patterns.begin(), patterns.end(),
                                      [](const Pattern& pattern) { return !pattern.tail.empty(); });
  if (tails > 0) {
    words += tails == 1 ? ", with a tail" : ", with tails";
  }
  return words;
}

Words tree_words(const SumTree& tree, bool nested) {
  if (const std::optional<Pattern> pattern = plain_pattern(tree, nested)) {
    return pattern->body + pattern->tail;
  }
  const SumTree body = without_tail(tree);
  // The first two pairwise panels look like one of twice the size, so try both readings.
  const int64_t prefix = complete_prefix(body);
  Words panels = panel_words(cut_into_panels(body, prefix), nested);
  const Words halved = panel_words(cut_into_panels(body, prefix / 2), nested);
  if (halved && (!panels || halved->size() < panels->size())) {
    panels = halved;
  }
  if (!panels) {
    return std::nullopt;
  }
  return *panels + tail_words(tree.terms - body.terms);
}

}  // namespace

std::string order_words(const SumTree& tree) {
  return tree_words(tree, false)
      .value_or(fmt::format("an irregular tree of depth {}", leaf_spans(tree).back().depth));
}

}  // namespace lockstep
