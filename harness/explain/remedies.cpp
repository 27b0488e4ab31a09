// The findings that say what to do next: a switch, a workaround and a reproducer.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "engine/base/strings.h"
#include "harness/explain/wording.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

std::string place_phrase(const std::string& rules) {
  constexpr size_t kLongest = 80;
  return rules.size() <= kLongest
             ? "place=" + rules
             : fmt::format("a list of {} place rules (see --json)", split(rules, '/').size());
}

/// Where no `place` rule applies, the switches are the only workaround.
Lines switch_workaround_lines(const Explanation& found) {
  const bool races = found.verdict == Verdict::kRace;
  if (found.tried_switches.empty()) {
    return {};
  }
  if (const std::vector<int64_t>& batches = found.shared_batches; !batches.empty()) {
    return {batches.size() > 1
                ? fmt::format("keep to batch sizes {} to {}: {} were run, and give the same bits",
                              batches.front(), batches.back(), fmt::join(batches, ", "))
                : fmt::format(
                      "keep the batch size fixed: {} gives other bits than its half and its double",
                      batches.front()),
            fmt::format("no switch makes the sides equal: {} were tried, alone and together",
                        listed(found.tried_switches))};
  }
  if (!found.cause_switch) {
    return {fmt::format("none found: {} {}, alone or together", listed(found.tried_switches),
                        races         ? "could not be shown to end the race"
                        : found.fault ? "did not end the fault"
                                      : "did not make the sides equal")};
  }
  const SwitchReport& report = *found.cause_switch;
  if (!races && found.fault && found.fault->sides[report.side] &&
      !found.fault->sides[1 - report.side] && !found.scenario) {
    return {fmt::format("with {}, side {} was run, and no longer has the fault",
                        switches_phrase(report), kSideNames[report.side])};
  }
  if (const std::optional<Both<double>>& errors = report.errors;
      errors && (*errors)[1] > 4 * (*errors)[0]) {
    return {fmt::format("at a price: the logits' error grows from {} to {}", figure((*errors)[0]),
                        figure((*errors)[1])),
            fmt::format("{} on both sides was run, and makes their logits equal",
                        switches_phrase(report))};
  }
  return {races ? fmt::format("with {}, side {} gave one result in {}", switches_phrase(report),
                              kSideNames[report.side], counted(report.runs, "run"))
                : fmt::format("{} on both sides was run, and makes their logits equal",
                              switches_phrase(report))};
}

}  // namespace

Lines switch_lines(const Explanation& found) {
  if (!found.cause_switch || found.has_other_engine()) {
    return {};
  }
  const SwitchReport& report = *found.cause_switch;
  return {fmt::format("with {}, side {} gave the bits of the plainest plan in {} of {}",
                      switches_phrase(report), kSideNames[report.side], report.runs,
                      counted(report.runs, "run"))};
}

Lines workaround_lines(const Explanation& found) {
  if (found.has_other_engine()) {
    return switch_workaround_lines(found);
  }
  if (!found.workaround) {
    const bool wanted = !found.cause_switch && !found.scenario && !found.moved &&
                        (!found.fault || found.fault->node.batches[0] > 0) &&
                        found.verdict != Verdict::kIdentical && found.verdict != Verdict::kRace;
    return wanted ? Lines{"none: the nodes at fault already run on the only exact backend here"}
                  : Lines{};
  }
  const Workaround& trial = *found.workaround;
  if (!trial.works) {
    return {fmt::format("none found: {} was run, and did not help", place_phrase(trial.place()))};
  }
  const bool same_rule = trial.rules[0] == trial.rules[1];
  Lines rules;
  Lines lines;
  for (const size_t side : kSides) {
    const Workaround::Cost& cost = trial.sides[side];
    if (!cost.changed) {
      continue;
    }
    if (!same_rule || side == 1) {
      rules.push_back(fmt::format("{} on {}", place_phrase(cost.setup.get("place")),
                                  same_rule ? "both sides" : kSideNames[side]));
    }
    lines.push_back(
        fmt::format("{}: a run takes {} s, from {} s; the first moved nodes' error is {}, from {}",
                    kSideNames[side], figure(cost.seconds_after), figure(cost.seconds_before),
                    figure(cost.error_after), figure(cost.error_before)));
  }
  lines.insert(lines.begin(), fmt::format("{} was run, and {}", listed(rules),
                                          found.fault ? "the sides are then right and equal"
                                                      : "makes them equal"));
  if (const std::optional<double> factor = trial.worsening()) {
    lines.insert(lines.begin(),
                 fmt::format("at a price: it makes the moved nodes' error {} times as large",
                             figure(*factor)));
  }
  if (trial.brings_int8) {
    lines.emplace_back(
        "the error grows because, on quantised weights, exact kernels round activations to int8");
  }
  return lines;
}

Lines reproducer_lines(const Explanation& found) {
  if (found.captured && !found.captured->has_node_alone) {
    return {};
  }
  if (!found.reproducer) {
    return (found.scenario ? found.scenario->explains_node : found.first || found.fault)
               ? Lines{"--out DIR writes a reproducer, and a page with plots"}
               : Lines{};
  }
  const Reproducer& reproducer = *found.reproducer;
  Lines lines = {reproducer.command};
  if (!reproducer.shows) {
    lines.emplace_back("that case holds the node, but did not show this when it was tried");
  }
  if (!reproducer.programs.empty()) {
    lines.push_back(fmt::format("for the library's maker: {}, {}", listed(reproducer.programs),
                                reproducer.holds_weights
                                    ? "whose .bin file HOLDS WEIGHTS or activations of the model"
                                    : "on seeded inputs"));
  }
  return lines;
}

}  // namespace lockstep
