#include "harness/explain/wording.h"

#include <algorithm>

#include <fmt/format.h>

#include "engine/base/strings.h"
#include "harness/explain/outside_wording.h"
#include "harness/explain/phrases.h"

namespace lockstep {
namespace {

std::string_view narrowing_words(Downcast downcast) {
  constexpr std::array<std::string_view, 5> kWords = {"keeps float32", "rounds activations to int8",
                                                      "rounds to TF32", "rounds to F16",
                                                      "rounds to BF16"};
  return kWords[static_cast<size_t>(downcast)];
}

std::string race_sentence(const Explanation& explanation) {
  const size_t side = explanation.sides[0].races() ? 0 : 1;
  const SideReport& report = explanation.sides[side];
  if (report.tracing_changes_it) {
    return fmt::format(
        "side {} gives one result when it is traced and others when it is not, so timing or "
        "addresses decide its bits. No trace can show the node.",
        kSideNames[side]);
  }
  if (explanation.scenario && !explanation.outside && report.whole.odd > 0) {
    return fmt::format("side {} differs from itself in {}.", kSideNames[side],
                       odd_runs_phrase(report.whole));
  }
  if (!explanation.first) {
    return fmt::format(
        "side {} differs from itself in {}, but never while it was traced, so the node is not "
        "known.",
        kSideNames[side], odd_runs_phrase(report.whole));
  }
  const std::string where = location_phrase(explanation, explanation.first->location);
  return report.whole.odd > 0 ? fmt::format("side {} differs from itself in {}, first at {}.",
                                            kSideNames[side], odd_runs_phrase(report.whole), where)
                              : fmt::format("side {} differs from itself in {} of {}.",
                                            kSideNames[side], odd_runs_phrase(report.node), where);
}

std::string cause(const Explanation& explanation) {
  const auto narrowed =
      std::ranges::find(explanation.sources, Verdict::kPrecision, &SourceGroup::kind);
  if (narrowed != explanation.sources.end()) {
    return fmt::format("in its products side A {} and side B {}, as they declare",
                       narrowing_words(narrowed->downcasts[0]),
                       narrowing_words(narrowed->downcasts[1]));
  }
  std::vector<std::string> axes;
  for (const AxisReport& axis : explanation.axes) {
    if (axis.matters) {
      axes.push_back(axis.axis);
    }
  }
  std::vector<std::string> ops;
  for (const SourceGroup& group : explanation.sources) {
    if (std::ranges::find(ops, group.op) == ops.end()) {
      ops.push_back(group.op);
    }
  }
  return fmt::format("{} change{} how {} round{}", axes.empty() ? "the setup" : listed(axes),
                     axes.size() > 1 ? "" : "s", ops.empty() ? "a node" : listed(ops),
                     ops.size() > 1 ? "" : "s");
}

std::string answer(const Explanation& explanation) {
  if (explanation.verdict == Verdict::kRace) {
    return race_sentence(explanation);
  }
  if (const std::optional<FaultReport>& fault = explanation.fault) {
    const Location& where = fault->node.location;
    if (where.node == kTheEngine) {
      return fmt::format("the engine fails on {}.", sides_phrase(fault->sides));
    }
    return fault->trespass
               ? fmt::format("{} writes out of place on {}.", where.node,
                             sides_phrase(fault->sides))
               : fmt::format("{} is wrong on {} at {}, by more than any rounding can explain.",
                             where.node, sides_phrase(fault->sides),
                             token_phrase(explanation, where.sequence, where.position));
  }
  if (explanation.outside) {
    return outside_answer(explanation, *explanation.outside);
  }
  const std::string bounds = explanation.judged_share < 1 || !explanation.followed_to_the_end
                                 ? "On a sample of their values, both sides keep the error bounds"
                                 : "Both sides keep the error bounds";
  if (!explanation.first) {
    return fmt::format("the sides give the same bits{}. {}.",
                       explanation.is_model ? " in all " + counted(explanation.nodes, "node") : "",
                       bounds);
  }
  return fmt::format(
      "{}. {}{}.", cause(explanation), bounds,
      explanation.both_exact() ? "; but they promise the same bits, so this fails" : "");
}

/// Breaks at spaces. Later lines start with `indent` spaces.
std::string wrapped(const std::string& text, size_t column, size_t indent) {
  constexpr size_t kWidth = 100;
  std::string result;
  for (const std::string& word : split(text, ' ')) {
    if (!result.empty() && column + 1 + word.size() > kWidth) {
      result += '\n' + std::string(indent, ' ');
      column = indent;
    } else if (!result.empty()) {
      result += ' ';
      ++column;
    }
    result += word;
    column += word.size();
  }
  return result + '\n';
}

std::string switch_sentence(const Explanation& explanation) {
  if (!explanation.culprit) {
    return "";
  }
  return explanation.outside
             ? fmt::format(" It goes away with {}.",
                           switches_phrase(*explanation.outside, *explanation.culprit))
             : fmt::format(" The switch that brings it on is {}.", explanation.culprit->axis);
}

}  // namespace

std::string headline(const Explanation& explanation) {
  const ScenarioReport scenario = explanation.scenario.value_or(ScenarioReport{});
  return fmt::format("{}: {}{}{}", name_of(explanation.verdict), answer(explanation),
                     scenario.event == "none" ? ""
                                              : fmt::format(" It comes with a {}: {}.",
                                                            scenario.event, scenario.event_words),
                     switch_sentence(explanation));
}

std::string explanation_text(const Explanation& explanation) {
  constexpr size_t kMargin = 9;
  std::string text = wrapped(headline(explanation), 0, 0) + '\n';
  for (const Finding& finding : findings(explanation)) {
    for (const std::string& line : finding.lines) {
      const bool is_first = &line == &finding.lines.front();
      const bool is_command = explanation.reproducer && line == explanation.reproducer->command;
      text += fmt::format("{:<{}}{}", is_first ? finding.label : "", kMargin,
                          is_command ? line + '\n' : wrapped(line, kMargin, kMargin + 2));
    }
  }
  return text;
}

}  // namespace lockstep
