// Without a replay, the precision classes of the captured nodes are all that tells one kind of
// difference from another.
#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "harness/explain/steps.h"

namespace lockstep {
namespace {

using Tokens = Both<std::vector<CheckedToken>>;
using NodePair = Both<const CheckedNode*>;

/// A node counts once. On one token it may round nothing by chance, as attention does at position
/// 0.
std::vector<PrecisionTally> tally_precisions(const std::vector<CheckedToken>& tokens) {
  std::vector<PrecisionTally> tallies;
  for (const CheckedNode& last : tokens.back().nodes) {
    const CheckedNode* other = tokens.front().find(last.node.location.node);
    const bool takes_other = other != nullptr && (last.check.precision == oracle::Precision::kF32 ||
                                                  !other->check.precision);
    const NodeCheck& check = (takes_other ? *other : last).check;
    if (check.failed() || (!check.precision && check.why_not_checked.empty())) {
      continue;
    }
    auto known = std::ranges::find_if(tallies, [&](const PrecisionTally& tally) {
      return tally.op == last.node.location.op && tally.precision == check.precision &&
             tally.why_not == check.why_not_checked;
    });
    if (known == tallies.end()) {
      known =
          tallies.insert(known, {last.node.location.op, check.precision, check.why_not_checked});
    }
    ++known->nodes;
  }
  return tallies;
}

/// Nothing unless the inputs are the same and the outputs are not.
std::optional<SourceGroup> as_source(const Both<const CheckedNode*>& nodes) {
  const CapturedNode& a = nodes[0]->node;
  const CapturedNode& b = nodes[1]->node;
  if (a.inputs_digest.empty() || a.inputs_digest != b.inputs_digest ||
      a.output_type != b.output_type) {
    return std::nullopt;
  }
  const Difference own = compare(b.result.values.values<float>(), a.result.values.values<float>());
  if (own.differing == 0) {
    return std::nullopt;
  }
  SourceGroup group{
      .role = role_of(a.location), .op = a.location.op, .nodes = 1, .relative = own.relative};
  group.layers.assign(a.location.layer == kNoLayer ? 0 : 1, a.location.layer);
  for (const size_t side : kSides) {
    const NodeCheck& check = nodes[side]->check;
    group.kernels[side] = check.precision ? name_of(*check.precision) : "";
    group.errors[side] = nodes[side]->error;
  }
  const NodeCheck& check_a = nodes[0]->check;
  const NodeCheck& check_b = nodes[1]->check;
  group.kind = kind_of_difference(check_a.failed() || check_b.failed(),
                                  check_a.precision && check_b.precision,
                                  check_a.precision == check_b.precision);
  return group;
}

/// Of the routers that both sides showed. Two engines name them differently, so they pair by layer.
std::optional<RoutesReport> compare_routes(const Tokens& tokens) {
  RoutesReport routes;
  std::set<std::tuple<int32_t, int32_t, int>> seen;
  for (size_t index = 0; index < tokens[0].size(); ++index) {
    const TraceRow& token = tokens[1][index].token;
    for (const CheckedNode& a : tokens[0][index].nodes) {
      const int layer = a.node.location.layer;
      const auto b = std::ranges::find_if(tokens[1][index].nodes, [&](const CheckedNode& other) {
        return a.route && other.route && other.node.location.layer == layer;
      });
      if (b == tokens[1][index].nodes.end() ||
          !seen.emplace(token.sequence, token.position, layer).second) {
        continue;
      }
      ++routes.count;
      const Both<RouteChoice> choices = {a.route.value_or(RouteChoice{}),
                                         b->route.value_or(RouteChoice{})};
      if (choices[0].experts != choices[1].experts && routes.changed++ == 0) {
        routes.first = {b->node.location.at(token), choices};
      }
    }
  }
  return routes.count > 0 ? std::optional(routes) : std::nullopt;
}

double size_of(const NodePair& pair) {
  return std::hypot(pair[0]->error, pair[1]->error);
}

/// The first node whose classes differ and whose error is near the largest of such nodes.
std::optional<NodePair> main_change_of_class(const Both<const CheckedToken*>& token) {
  constexpr double kNearLargest = 4;
  std::vector<NodePair> changes;
  double largest = 0;
  for (const CheckedNode& a : token[0]->nodes) {
    const CheckedNode* b = token[1]->find(a.node.location.node);
    if (b != nullptr && a.check.precision && b->check.precision &&
        a.check.precision != b->check.precision) {
      largest = std::max(largest, size_of(changes.emplace_back(NodePair{&a, b})));
    }
  }
  const auto first = std::ranges::find_if(
      changes, [&](const NodePair& pair) { return kNearLargest * size_of(pair) >= largest; });
  return first == changes.end() ? std::nullopt : std::optional(*first);
}

void set_cause(const Location& location, double relative, const Both<double>& errors,
               Explanation& explanation) {
  explanation.errors = errors;
  const std::optional<size_t> nearer = explanation.nearer();
  explanation.cause = {location, {nearer == 1U, nearer == 0U}, relative};
}

/// What the layer check says, where no node does.
void classify_by_layers(std::span<const NodeDifference> nodes, CaptureReport& report,
                        Explanation& explanation) {
  const auto& [a, b] = explanation.reference;
  const Location first = explanation.first.value_or(NodeReport{}).location;
  const auto node = std::ranges::find(nodes, first.node,
                                      [](const NodeDifference& one) { return one.location.node; });
  const double relative = node == nodes.end() ? 0 : node->values().value_or(Difference{}).relative;
  explanation.cause = {first, {}, relative};
  if (const Verdict verdict = verdict_between(a, b);
      verdict != Verdict::kDifferent && !report.tracing_hides) {
    explanation.verdict = verdict;
    report.why_not.clear();
  }
  if (a && b && a->error && b->error) {
    set_cause(first, relative, {*a->error, *b->error}, explanation);
    report.errors_of_logits = true;
  }
}

void classify_first(const Tokens& tokens, const Location& first, CaptureReport& report,
                    Explanation& explanation) {
  for (const size_t side : kSides) {
    const CheckedToken& token = tokens[side].front();
    if (const CheckedNode* node = token.find(first.node)) {
      report.first_precisions[side] = node->check.precision;
      report.why_not =
          node->check.why_not_checked.empty() ? report.why_not : node->check.why_not_checked;
    } else {
      report.why_not = token.nodes.empty() ? "the engine shows no operands"
                                           : "its op is not among those that are checked";
    }
  }
  explanation.verdict =
      report.why_not.empty() && !report.tracing_hides ? Verdict::kRounding : Verdict::kDifferent;
  for (const CheckedNode& a : tokens[0].front().nodes) {
    const CheckedNode* b = tokens[1].front().find(a.node.location.node);
    if (const std::optional<SourceGroup> source =
            b != nullptr ? as_source({&a, b}) : std::nullopt) {
      explanation.sources.push_back(*source);
      if (a.node.location.node == first.node && source->kind != Verdict::kDifferent) {
        explanation.verdict = source->kind;
        report.cause_is_checked = true;
        set_cause(first, source->relative, source->errors, explanation);
      }
    }
  }
}

}  // namespace

std::string role_of(const Location& node) {
  std::string role = node.node.substr(0, node.node.find(':'));
  const std::string suffix = fmt::format("-{}", node.layer);
  const std::string prefix = fmt::format("blk.{}.", node.layer);
  role.resize(role.size() - (role.ends_with(suffix) ? suffix.size() : 0));
  return role == "node" ? node.op : role.substr(role.starts_with(prefix) ? prefix.size() : 0);
}

void classify_captured(const Tokens& tokens, std::span<const NodeDifference> nodes,
                       Explanation& explanation) {
  constexpr double kFarLarger = 4;
  CaptureReport report = explanation.captured.value_or(CaptureReport{});
  report.precisions = {tally_precisions(tokens[0]), tally_precisions(tokens[1])};
  if (const std::optional<NodeReport> first = explanation.first) {
    explanation.routes = compare_routes(tokens);
    classify_first(tokens, first->location, report, explanation);
    const double own =
        report.cause_is_checked ? explanation.cause.value_or(CauseReport{}).relative : 0;
    const std::optional<NodePair> change =
        report.different_engines || report.tracing_hides
            ? std::nullopt
            : main_change_of_class({&tokens[0].back(), &tokens[1].back()});
    if (change && size_of(*change) > kFarLarger * own) {
      const auto& [a, b] = *change;
      const auto node =
          std::ranges::find(nodes, a->node.location.node,
                            [](const NodeDifference& one) { return one.location.node; });
      explanation.verdict = Verdict::kPrecision;
      report.first_precisions = {a->check.precision, b->check.precision};
      report.cause_is_checked = true;
      report.why_not.clear();
      set_cause(node != nodes.end() ? node->location : a->node.location, size_of(*change),
                {a->error, b->error}, explanation);
    } else if (!report.cause_is_checked) {
      classify_by_layers(nodes, report, explanation);
    }
    const auto& [a, b] = explanation.reference;
    if (explanation.verdict == Verdict::kRounding && a && b &&
        a->rounding.cache_bits != b->rounding.cache_bits) {
      explanation.verdict = Verdict::kPrecision;
    }
  }
  explanation.captured = std::move(report);
}

}  // namespace lockstep
