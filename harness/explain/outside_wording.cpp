#include "harness/explain/outside_wording.h"

#include <algorithm>

#include "engine/base/strings.h"
#include "harness/explain/phrases.h"

namespace lockstep {
namespace {

using Lines = std::vector<std::string>;

constexpr std::string_view kKept = "Every node that was judged keeps the bound of its class";

/// "batch changes", "batch and threads change".
std::string agent_phrase(const Explanation& found) {
  Lines axes;
  for (const AxisReport& axis : found.axes) {
    if (axis.matters) {
      axes.push_back(axis.axis);
    }
  }
  const char* otherwise = found.scenario ? "the eventful run" : "the setup";
  return fmt::format("{} change{}", axes.empty() ? otherwise : listed(axes),
                     axes.size() > 1 ? "" : "s");
}

std::string lined_up_answer(const Explanation& found, const std::string& node) {
  const double relative = found.logits.value_or(LogitsReport{}).relative;
  const std::string judged(found.verdict == Verdict::kDifferent
                               ? "An engine showed no node that could be judged"
                               : kKept);
  return fmt::format(
      "the engines differ {}by {} in the logits{}. {}.",
      node == "logits" ? "" : fmt::format("from {} on, and ", node), figure(relative),
      found.verdict == Verdict::kPrecision ? ", and narrow their values in other ways" : "",
      judged);
}

std::string difference_answer(const Explanation& found, const OutsideReport& report,
                              const Location& first) {
  const std::string agent = agent_phrase(found);
  const auto& [a, b] = report.first_precisions;
  if (report.tracing_hides) {
    return fmt::format(
        "{} the logits, but not while the nodes are watched, so the node is not known", agent);
  }
  if (found.verdict == Verdict::kDifferent) {
    return fmt::format("{} the result, first at {}, which was not judged: {}", agent, first.node,
                       report.why_not);
  }
  if (!found.errors) {
    return fmt::format(
        "{} a node that the sides do not share, which {} is the first to inherit. {}", agent,
        first.node, kKept);
  }
  return a == b
             ? fmt::format("{} how {} rounds, within the class {}. {}", agent, first.node, a, kKept)
             : fmt::format("{} the precision of {}: {} on side A, and {} on side B. {}", agent,
                           first.node, a, b, kKept);
}

}  // namespace

std::string outside_answer(const Explanation& found, const OutsideReport& report) {
  if (!found.first) {
    const bool judged = !report.precisions[0].empty() || !report.precisions[1].empty();
    return fmt::format("the sides give the same bits in {}. {}.",
                       found.nodes > 1 ? "all " + counted(found.nodes, "node") : "the logits",
                       judged ? kKept : "No node could be judged");
  }
  if (report.lined_up) {
    return lined_up_answer(found, found.first->location.node);
  }
  return fmt::format(
      "{}{}.", difference_answer(found, report, found.first->location),
      found.both_exact() ? "; the engine promises the same bits, so this fails" : "");
}

std::string tracing_phrase(const Explanation& found) {
  const Both<bool> changed = {found.sides[0].tracing_changes_it, found.sides[1].tracing_changes_it};
  if (found.outside && !(found.outside->traced[0] && found.outside->traced[1])) {
    return "only the logits were compared";
  }
  return changed[0] || changed[1]
             ? fmt::format(
                   "tracing changes the bits of {}, so the nodes are those of the traced runs",
                   sides_phrase(changed))
             : "tracing changed nothing";
}

Lines outside_node_lines(const Explanation& found, const NodeReport& node) {
  const Location& location = node.location;
  if (location.node == kTheEngine) {
    return {};
  }
  Lines lines = {location_phrase(found, location)};
  if (!location.op.empty()) {
    lines.back() += ": " + location.op;
  }
  if (location.layer != kNoLayer) {
    lines.back() += fmt::format(" in layer {}", location.layer);
  }
  if (!node.inputs.empty()) {
    lines.back() += ", on " + listed(node.inputs);
  }
  if (node.kernels[0] != node.kernels[1] && !node.kernels[0].empty() && !node.kernels[1].empty()) {
    lines.push_back(fmt::format("A: {}; B: {}", node.kernels[0], node.kernels[1]));
  }
  return lines;
}

Lines precision_lines(const Explanation& found) {
  const OutsideReport report = found.outside.value_or(OutsideReport{});
  Lines lines;
  for (const size_t side : kSides) {
    Lines kept;
    Lines unjudged;
    for (const PrecisionTally& tally : report.precisions[side]) {
      if (tally.precision.empty()) {
        unjudged.push_back(fmt::format("{}: {} of {} not judged: {}", kSideNames[side],
                                       counted(tally.nodes, "node"), tally.op, tally.why_not));
      } else {
        kept.push_back(
            fmt::format("{} {} ({})", tally.op, tally.precision, with_commas(tally.nodes)));
      }
    }
    if (!kept.empty()) {
      lines.push_back(fmt::format("{}: {}", kSideNames[side], join(kept, "; ")));
    }
    lines.insert(lines.end(), unjudged.begin(), unjudged.end());
  }
  if (!lines.empty()) {
    lines.emplace_back(
        found.first ? "those of the first token that differs, and of the one that "
                      "differs most; an outside engine's other ops were not judged"
                    : "those of the last token; an outside engine's other ops were not judged");
  }
  return lines;
}

std::string switches_phrase(const OutsideReport& report, const SwitchReport& culprit) {
  const Lines all = split(culprit.setup.to_string(), ',');
  Lines needed;
  std::ranges::copy_if(report.switches, std::back_inserter(needed), [&](const std::string& choice) {
    return std::ranges::count(all, choice) > 0;
  });
  return listed(needed);
}

Lines outside_cure_lines(const Explanation& found) {
  if (!found.outside || found.outside->switches.empty()) {
    return {};
  }
  const bool races = found.verdict == Verdict::kRace;
  if (!found.culprit) {
    return {
        fmt::format("none found: {} {}, alone or together", listed(found.outside->switches),
                    races ? "could not be shown to end the race" : "did not make the sides equal")};
  }
  const SwitchReport& culprit = *found.culprit;
  const std::string needed = switches_phrase(*found.outside, culprit);
  return {races ? fmt::format("with {}, side {} gave one result in {}", needed,
                              kSideNames[culprit.side], counted(culprit.runs, "run"))
                : fmt::format("{} on both sides was run, and makes their logits equal", needed)};
}

}  // namespace lockstep
