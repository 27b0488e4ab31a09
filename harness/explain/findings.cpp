// The lines under an explanation's headline. Each topic gives none where it has nothing to say.
#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "engine/base/strings.h"
#include "harness/explain/wording.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

/// The first few, and a count of the rest.
Lines at_most(size_t count, Lines lines, std::string_view noun) {
  if (lines.size() > count) {
    const auto rest = static_cast<int64_t>(lines.size() - count + 1);
    lines.resize(count);
    lines.back() = fmt::format("and {}; --json has them all", counted(rest, noun));
  }
  return lines;
}

Lines subject_lines(const Explanation& found) {
  return {fmt::format("{}, {}", printable(found.subject),
                      counted(found.tokens, found.is_model ? "token" : "row"))};
}

template <size_t Index>
Lines side_lines(const Explanation& found) {
  const SideReport& side = found.sides[Index];
  const std::string library = library_words(side.facts);
  const std::string bounded = library.empty() ? "bounded" : "bounded; " + library;
  const char* role = Index == 0 ? ", plain: alone, and a token at a time" : ", the test run";
  return {fmt::format("{} ({}){}", side.setup.to_string(), side.exact ? "exact" : bounded,
                      found.scenario ? role : "")};
}

Lines scenario_lines(const Explanation& found) {
  return found.scenario ? found.scenario->outcome : Lines{};
}

std::string tracing_phrase(const Explanation& found) {
  const Both<bool> changed = {found.sides[0].tracing_changes_it, found.sides[1].tracing_changes_it};
  if (found.captured && !found.captured->has_nodes) {
    return fmt::format("only the {} were compared", found.output);
  }
  return changed[0] || changed[1]
             ? fmt::format(
                   "tracing changes the bits of {}, so the nodes are those of the traced runs",
                   sides_phrase(changed))
             : "tracing changed nothing";
}

Lines repeat_lines(const Explanation& found) {
  const auto& [a, b] = found.sides;
  const bool has_node = !found.repeated_node.empty();
  if (found.fault && found.fault->node.location.node == kTheEngine) {
    return {};
  }
  if (found.verdict != Verdict::kRace) {
    const std::string node =
        has_node ? fmt::format(", {} of {}", a.node.runs, found.repeated_node) : "";
    Lines lines = {fmt::format("the same in {} of A, {} of B{}; {}", counted(a.whole.runs, "run"),
                               b.whole.runs, node, tracing_phrase(found))};
    const double escapes =
        std::pow(0.95, static_cast<double>(std::min(a.whole.runs, b.whole.runs)));
    if (escapes > 0.05) {
      lines.push_back(fmt::format(
          "a race {}in one run of 20 could escape that ({:.0f}%); --repeats 100 looks longer",
          has_node ? "elsewhere " : "", 100 * escapes));
    }
    return lines;
  }
  Lines lines;
  for (const size_t side : kSides) {
    const SideReport& report = found.sides[side];
    lines.push_back(
        fmt::format("{} strayed in {}", kSideNames[side], odd_runs_phrase(report.whole)));
    if (has_node) {
      lines.back() +=
          fmt::format(", and in {} of {} alone", odd_runs_phrase(report.node), found.repeated_node);
    }
  }
  lines.emplace_back(
      "a kernel whose order follows the addresses of its buffers looks like a race too");
  return lines;
}

Lines axis_lines(const Explanation& found) {
  Lines matter;
  Lines idle;
  for (const AxisReport& axis : found.axes) {
    const auto value = [&](size_t side) {
      return axis.values[side].empty() ? "the default" : axis.values[side];
    };
    if (!axis.matters) {
      idle.push_back(axis.axis);
    } else if (axis.boundary) {
      matter.push_back(fmt::format("{0} matters: the boundary is between {0} {1} and {0} {2}",
                                   axis.axis, (*axis.boundary)[0], (*axis.boundary)[1]));
    } else {
      matter.push_back(fmt::format("{} matters: {} against {}", axis.axis, value(0), value(1)));
    }
  }
  if (!idle.empty()) {
    matter.push_back(matter.empty()
                         ? fmt::format("{} matter only together", listed(idle))
                         : fmt::format("{} do{} not", listed(idle), idle.size() > 1 ? "" : "es"));
  }
  return matter;
}

Lines node_lines(const Explanation& found, const NodeReport& node) {
  constexpr size_t kMostInputs = 2;
  const Location& location = node.location;
  if (location.node == kTheEngine) {
    return {};
  }
  Lines lines = {fmt::format(
      "{}{}{}", location_phrase(found, location), location.op.empty() ? "" : ": " + location.op,
      location.layer == kNoLayer ? "" : fmt::format(" in layer {}", location.layer))};
  const Both<std::string>& kernels = node.kernels;
  if (node.batches[0] == 0) {  // It was not run alone.
    lines.back() += node.inputs.empty() ? "" : ", on " + listed(node.inputs);
    if (kernels[0] != kernels[1] && !kernels[0].empty() && !kernels[1].empty()) {
      lines.push_back(fmt::format("A: {}; B: {}", kernels[0], kernels[1]));
    }
    return lines;
  }
  for (const size_t side : kSides) {
    Lines inputs = node.batch_inputs[side];
    inputs.resize(std::min(inputs.size(), kMostInputs));
    lines.push_back(fmt::format("{}: {} on {}", kSideNames[side], kernels[side], listed(inputs)));
  }
  return lines;
}

Lines fault_lines(const Explanation& found) {
  if (!found.fault) {
    return {};
  }
  Lines lines = node_lines(found, found.fault->node);
  lines.push_back(found.fault->message);
  return lines;
}

Lines first_lines(const Explanation& found) {
  const bool told =
      found.first && found.fault && found.first->location.node == found.fault->node.location.node;
  return found.first && !told ? node_lines(found, *found.first) : Lines{};
}

std::string layers_phrase(const Explanation& found, const SourceGroup& group) {
  constexpr size_t kMostRanges = 4;
  const int64_t count = std::ssize(group.layers);
  const Lines ranges = ranges_of(group.layers);
  if (count == 0) {
    return "";
  }
  if (count == found.layers && count > 1) {
    return fmt::format(", all {} layers", count);
  }
  return ranges.size() > kMostRanges
             ? fmt::format(", {} of {} layers", count, found.layers)
             : fmt::format(", layer{} {}", count > 1 ? "s" : "", listed(ranges));
}

/// Groups of one op that differ alike share a line. The gravest come first.
Lines source_lines(const Explanation& found) {
  std::vector<SourceGroup> groups = found.sources;
  std::stable_sort(groups.begin(), groups.end(),
                   [](const SourceGroup& a, const SourceGroup& b) { return a.kind > b.kind; });
  const bool mixed = !groups.empty() && groups.front().kind != groups.back().kind;
  Lines lines;
  while (!groups.empty()) {
    const SourceGroup lead = groups.front();
    Lines names;
    double largest = 0;
    std::erase_if(groups, [&](const SourceGroup& group) {
      const bool alike = group.op == lead.op && group.kind == lead.kind &&
                         group.layers == lead.layers && group.stage == lead.stage;
      if (alike) {
        names.push_back(group.name());
        largest = group.relative <= largest ? largest : group.relative;
      }
      return alike;
    });
    lines.push_back(fmt::format("{}{}: {}{}{}", join(names), layers_phrase(found, lead),
                                mixed ? std::string(name_of(lead.kind)) + ", " : "",
                                largest < HUGE_VAL ? "up to " : "", figure(largest)));
  }
  lines = at_most(5, lines, "more group");
  if (found.propagated > 0) {
    lines.push_back(fmt::format("{} only inherit{} a difference",
                                counted(found.propagated, "other node"),
                                found.propagated > 1 ? "" : "s"));
  }
  return lines;
}

Lines growth_lines(const Explanation& found) {
  std::vector<const GrowthPoint*> layers;
  for (const GrowthPoint& point : found.growth) {
    if (point.layer_output && point.relative != 0) {
      layers.push_back(&point);
    }
  }
  const auto first = std::ranges::find_if(
      found.growth, [](const GrowthPoint& point) { return point.relative != 0; });
  if (!found.is_model || first == found.growth.end()) {
    return {};
  }
  if (!std::isfinite(first->relative)) {
    return {};
  }
  std::erase_if(layers, [](const GrowthPoint* point) { return !std::isfinite(point->relative); });
  // Without a replay, few nodes have values.
  const bool is_first = found.is_replayed() || first->own != 0;
  Lines steps = is_first ? Lines{figure(first->relative) + " at first"} : Lines{};
  for (size_t index = 0; index < layers.size(); ++index) {
    if (index == 0 || index + 1 == layers.size()) {
      steps.push_back(
          fmt::format("{} after layer {}", figure(layers[index]->relative), layers[index]->layer));
    }
  }
  const bool spoiled = found.range && found.range->first_non_finite;
  const std::string end = spoiled ? "then lost among values that are not finite"
                                  : fmt::format("gone before the {}", found.output);
  if (found.followed_to_the_end && found.backward) {
    steps.push_back(figure(found.growth.back().relative) + " in " + found.growth.back().node);
  } else if (found.followed_to_the_end &&
             (found.logits || found.verdict != Verdict::kUnexplained)) {
    steps.push_back(found.logits
                        ? fmt::format("{} in the {}", figure(found.logits->relative), found.output)
                        : end);
  }
  return {join(steps)};
}

Lines route_lines(const Explanation& found) {
  if (!found.routes || !found.first) {
    return {};
  }
  const RoutesReport& routes = *found.routes;
  const std::string all =
      counted(routes.count, "route") +
      (found.captured ? " of the tokens that were checked" : " (one a layer and position)");
  if (!routes.first) {
    return {"the sides choose the same experts in all " + all};
  }
  Lines lines = {
      fmt::format("the sides choose other experts in {} of {}", with_commas(routes.changed), all),
      "first at " + location_phrase(found, routes.first->location)};
  for (const size_t side : kSides) {
    const RouteChoice& choice = routes.first->choices[side];
    Lines experts;
    for (const int64_t expert : choice.experts) {
      experts.push_back(std::to_string(expert));
    }
    lines.push_back(fmt::format("{} picks {}, by a score of {}", kSideNames[side], listed(experts),
                                figure(choice.margin)));
  }
  return lines;
}

Lines flip_lines(const Explanation& found) {
  if (!found.logits) {
    return {};
  }
  const LogitsDifference& logits = *found.logits;
  const auto choice = [](const TopTokenMismatch::Choice& one) {
    return fmt::format("{} by {}",
                       one.text ? '"' + printable(*one.text) + '"' : std::to_string(one.token),
                       figure(one.margin));
  };
  Lines lines;
  for (const TopTokenMismatch& flip : logits.flips) {
    lines.push_back(fmt::format("{}: A picks {}, B picks {}",
                                token_phrase(found, flip.row.sequence, flip.row.position),
                                choice(flip.choices[0]), choice(flip.choices[1])));
  }
  lines = at_most(3, lines, "more flip");
  if (const int64_t finite = logits.rows - logits.non_finite_rows; finite > 0) {
    lines.insert(lines.begin(),
                 fmt::format("the top token changes at {} of {}; mean KL {}", logits.flips.size(),
                             counted(finite, "position"), figure(logits.kl_mean())));
  }
  if (logits.non_finite_rows > 0) {
    lines.push_back(fmt::format("the logits of {} are not finite",
                                counted(logits.non_finite_rows, "position")));
  }
  return lines;
}

Lines range_lines(const Explanation& found) {
  if (!found.range) {
    return {};
  }
  const RangeReport& range = *found.range;
  const std::string largest = fmt::format(
      "the largest is {} in {}, {}", figure(range.largest), range.node,
      range.f16_headroom() < 1 ? "past the range of F16"
                               : fmt::format("F16 headroom {}x", figure(range.f16_headroom())));
  if (!range.first_non_finite) {
    return {"all values finite; " + largest};
  }
  return {
      fmt::format("first not finite at {}, on {}", location_phrase(found, *range.first_non_finite),
                  sides_phrase(range.non_finite_sides)),
      "of the finite values " + largest};
}

Lines precision_lines(const Explanation& found) {
  const CaptureReport report = found.captured.value_or(CaptureReport{});
  Lines lines;
  for (const size_t side : kSides) {
    Lines kept;
    Lines unchecked;
    for (const PrecisionTally& tally : report.precisions[side]) {
      if (!tally.precision) {
        unchecked.push_back(fmt::format("{}: {} of {} not checked: {}", kSideNames[side],
                                        counted(tally.nodes, "node"), tally.op, tally.why_not));
      } else {
        kept.push_back(fmt::format("{} {} ({})", tally.op, name_of(*tally.precision),
                                   with_commas(tally.nodes)));
      }
    }
    if (!kept.empty()) {
      lines.push_back(fmt::format("{}: {}", kSideNames[side], join(kept, "; ")));
    }
    lines.insert(lines.end(), unchecked.begin(), unchecked.end());
  }
  if (!lines.empty()) {
    lines.push_back(
        fmt::format("these are the nodes of {}; other ops were not checked one by one",
                    found.first ? "the first token that differs, and of the one that differs most"
                                : "the last token"));
  }
  return lines;
}

Lines reference_lines(const Explanation& found) {
  Lines lines;
  for (const size_t side : kSides) {
    const ReferenceFindings findings = found.reference[side].value_or(ReferenceFindings{});
    Lines parts;
    if (findings.layer_ratio) {
      parts.push_back(fmt::format("{} in {}", figure(*findings.layer_ratio),
                                  counted(findings.layers, "layer")));
    }
    if (findings.logits_ratio) {
      parts.push_back(figure(*findings.logits_ratio) + " in the " + std::string(found.output));
    }
    if (!parts.empty()) {
      lines.push_back(fmt::format("{}: {}, against {}", kSideNames[side], listed(parts),
                                  name_of(findings.rounding.coarsest())));
    }
  }
  if (!lines.empty()) {
    lines.push_back(fmt::format(
        "each is the worst token's error over that of such rounding; over {} fails", kRatioLimit));
  }
  return lines;
}

Lines truth_lines(const Explanation& found) {
  Lines lines;
  if (found.errors) {
    const std::optional<size_t> nearer = found.nearer();
    lines.push_back(fmt::format("{} float64: the {} error is {} on A and {} on B",
                                nearer ? fmt::format("{} is nearer", kSideNames[*nearer])
                                       : std::string("neither is clearly nearer"),
                                !found.captured                    ? "sources'"
                                : found.captured->errors_of_logits ? "logits'"
                                                                   : "cause's",
                                figure((*found.errors)[0]), figure((*found.errors)[1])));
  }
  if (found.checked_share < 1 && found.verdict < Verdict::kUnexplained && found.is_replayed()) {
    lines.push_back(
        fmt::format("{}% of all values were held to their bounds{}; --every-node takes all",
                    figure(std::min(100 * found.checked_share, 99.0)),
                    found.first ? ", the most different included" : ""));
  }
  return lines;
}

std::string order_phrase(const SumOrder& order) {
  if (!order.known) {
    return order.words;
  }
  // Nothing here can imitate a tensor core's fused additions, to confirm those.
  const bool fused = std::ssize(order.tree.additions) + 1 < order.tree.terms;
  return fmt::format(
      "{}, {}{}", counted(order.tree.terms, "term"), order.words,
      order.confirmed || fused
          ? ""
          : " (unconfirmed: float32 sums in this order give other bits, as wider ones would)");
}

Lines order_lines(const Explanation& found) {
  if (!found.orders) {
    return {};
  }
  const auto& [node, stage, sides] = *found.orders;
  const std::string sum = stage ? fmt::format("{}'s {}", node, *stage) : node;
  const bool same_tree = sides[0].known && sides[1].known && sides[0].tree == sides[1].tree;
  if (same_tree && sides[0].confirmed && sides[1].confirmed) {
    return {fmt::format("both sides, in {}: {}", sum, order_phrase(sides[0])),
            "so the order is not the cause: the terms themselves are rounded differently"};
  }
  const bool look_alike =
      sides[0].known && !same_tree && order_phrase(sides[0]) == order_phrase(sides[1]);
  return {fmt::format("A, in {}: {}", sum, order_phrase(sides[0])),
          fmt::format("B, in {}: {}{}", sum, order_phrase(sides[1]),
                      look_alike ? ", but in another tree" : "")};
}

Lines skipped_lines(const Explanation& found) {
  Lines lines;
  for (const std::string& steps : found.not_checked) {
    lines.push_back("not checked: " + steps);
  }
  return lines;
}

Lines note_lines(const Explanation& found) {
  return found.notes;
}

}  // namespace

std::vector<Finding> findings(const Explanation& explanation) {
  using Topic = std::pair<const char*, Lines (*)(const Explanation&)>;
  std::vector<Finding> result;
  for (const auto& [label, lines_of] : std::initializer_list<Topic>{
           {"Subject", subject_lines},   {"A", side_lines<0>},         {"B", side_lines<1>},
           {"Scenario", scenario_lines}, {"Repeats", repeat_lines},    {"Fault", fault_lines},
           {"Axes", axis_lines},         {"First", first_lines},       {"Sources", source_lines},
           {"Order", order_lines},       {"Growth", growth_lines},     {"Routes", route_lines},
           {"Flips", flip_lines},        {"Range", range_lines},       {"Classes", precision_lines},
           {"Ratios", reference_lines},  {"Truth", truth_lines},       {"Switch", switch_lines},
           {"Cure", workaround_lines},   {"Replay", reproducer_lines}, {"Skipped", skipped_lines},
           {"Note", note_lines}}) {
    if (Lines lines = lines_of(explanation); !lines.empty()) {
      result.push_back({label, std::move(lines)});
    }
  }
  return result;
}

}  // namespace lockstep
