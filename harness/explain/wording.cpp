#include "harness/explain/wording.h"

#include <algorithm>

#include <fmt/format.h>

#include "engine/base/strings.h"
#include "engine/models/forward.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

/// What a verdict that finds no fault rests on.
std::string evidence_sentence(const Explanation& found, const CaptureReport& report) {
  const auto& [a, b] = found.reference;
  if (a && b && a->layers > 0 && b->layers > 0) {
    return "Every layer of both sides is as near float64 as its rounding explains";
  }
  if (a && b && !a->is_partial && !b->is_partial) {
    return "The logits of both sides are as near float64 as their rounding explains";
  }
  return report.precisions[0].empty() && report.precisions[1].empty()
             ? "Nothing could be checked against float64, and any difference is under the ceiling"
             : "Every node that was checked keeps the bound of its class, and any difference is "
               "under the ceiling";
}

/// "by a relative 2e-07, first at position 3".
std::string size_phrase(const Explanation& found, const CauseReport& cause) {
  return fmt::format("{}first at {}",
                     cause.relative > 0 && std::isfinite(cause.relative)
                         ? fmt::format("by a relative {}, ", figure(cause.relative))
                         : "",
                     token_phrase(found, cause.location.sequence, cause.location.position));
}

std::string cause_sentence(const Explanation& found) {
  return found.cause && found.is_model
             ? fmt::format(" Most of it starts at {}, {}.", found.cause->location.node,
                           size_phrase(found, *found.cause))
             : "";
}

std::string_view downcast_words(Downcast downcast) {
  constexpr std::array<std::string_view, 6> kWords = {"keeps float32",
                                                      "rounds activations to int8",
                                                      "rounds activations to int16",
                                                      "rounds to TF32",
                                                      "rounds to F16",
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

/// "batch changes", "batch and threads change".
std::string what_changes(const Explanation& explanation) {
  std::vector<std::string> axes;
  for (const AxisReport& axis : explanation.axes) {
    if (axis.matters) {
      axes.push_back(axis.axis);
    }
  }
  const char* otherwise = explanation.scenario ? "the test run" : "the setup";
  return fmt::format("{} change{}", axes.empty() ? otherwise : listed(axes),
                     axes.size() > 1 ? "" : "s");
}

std::string cause(const Explanation& explanation) {
  const auto downcast =
      std::ranges::find(explanation.sources, Verdict::kPrecision, &SourceGroup::kind);
  if (downcast != explanation.sources.end()) {
    return fmt::format("in its products side A {} and side B {}, as they declare",
                       downcast_words(downcast->downcasts[0]),
                       downcast_words(downcast->downcasts[1]));
  }
  std::vector<std::string> ops;
  for (const SourceGroup& group : explanation.sources) {
    if (std::ranges::find(ops, group.op) == ops.end()) {
      ops.push_back(group.op);
    }
  }
  return fmt::format("{} how {} round{}", what_changes(explanation),
                     ops.empty() ? "a node" : listed(ops), ops.size() > 1 ? "" : "s");
}

std::string two_engines_answer(const Explanation& found, const std::string& node) {
  return fmt::format("the engines differ {}by {} in the {}{}",
                     node == found.output ? "" : fmt::format("from {} on, and ", node),
                     figure(found.logits ? found.logits->relative : 0), found.output,
                     found.verdict == Verdict::kPrecision ? ", and have other precisions" : "");
}

std::string captured_cause(const Explanation& found, const CaptureReport& report,
                           const std::string& first) {
  const std::string changes = what_changes(found);
  const auto& [a, b] = report.first_precisions;
  if (report.tracing_hides) {
    return fmt::format("{} the {}, but not while the nodes are watched, so the node is not known",
                       changes, found.output);
  }
  if (found.verdict == Verdict::kDifferent) {
    return fmt::format("{} the result, first at {}. That node was not checked on its own: {}",
                       changes, first, report.why_not);
  }
  const CauseReport cause = found.cause.value_or(CauseReport{});
  const std::string size = size_phrase(found, cause);
  if (!report.cause_is_checked || !a || !b) {
    return fmt::format("{} {} before or in {}, which differs {}", changes,
                       found.verdict == Verdict::kPrecision ? "a precision" : "the rounding", first,
                       size);
  }
  return a == b
             ? fmt::format("{} how {} rounds, within the class {}, {}", changes,
                           cause.location.node, name_of(*a), size)
             : fmt::format("{} the precision of {}: {} on side A, and {} on side B. It differs {}",
                           changes, cause.location.node, name_of(*a), name_of(*b), size);
}

/// Where nodes were only captured as they ran, and held to precision classes.
std::string captured_answer(const Explanation& found, const CaptureReport& report) {
  if (!found.first) {
    return fmt::format("the sides give the same bits in {}. {}.",
                       found.nodes > 1 ? "all " + counted(found.nodes, "node")
                                       : fmt::format("the {}", found.output),
                       evidence_sentence(found, report));
  }
  const std::string& first = found.first->location.node;
  if (report.different_engines) {
    return fmt::format("{}. {}.", two_engines_answer(found, first),
                       evidence_sentence(found, report));
  }
  return fmt::format(
      "{}. {}{}.", captured_cause(found, report, first), evidence_sentence(found, report),
      found.both_exact() ? "; the engine promises the same bits, so this fails" : "");
}

std::string answer(const Explanation& explanation) {
  if (explanation.verdict == Verdict::kRace) {
    return race_sentence(explanation);
  }
  if (explanation.moved) {
    return fmt::format(
        "the result is not what it was: {}. Its setups show no fault between them today, "
        "so the change came with what has changed since then.",
        *explanation.moved);
  }
  if (const std::optional<FaultReport>& fault = explanation.fault) {
    const Location& where = fault->node.location;
    if (explanation.verdict == Verdict::kUnexplained) {
      return fmt::format(
          "rounding cannot account for {}{}: {}.",
          where.is_model_output() ? "the " + where.node : where.node,
          fault->sides[0] || fault->sides[1] ? " of " + sides_phrase(fault->sides) : "",
          fault->message);
    }
    if (where.node == kTheEngine) {
      return fmt::format("the engine fails on {}.", sides_phrase(fault->sides));
    }
    return fault->stray_write
               ? fmt::format("{} writes out of place on {}.", where.node,
                             sides_phrase(fault->sides))
               : fmt::format(
                     "{} is {} on {}, {}. No rounding can explain that.", where.node,
                     fault->is_of_inputs ? "given wrong inputs" : "wrong",
                     sides_phrase(fault->sides),
                     size_phrase(explanation, explanation.cause.value_or(CauseReport{where})));
  }
  if (explanation.captured) {
    return captured_answer(explanation, *explanation.captured);
  }
  const std::string bounds = explanation.checked_share < 1 || !explanation.followed_to_the_end
                                 ? "On a sample of their values, both sides keep the error bounds"
                                 : "Both sides keep the error bounds";
  if (!explanation.first) {
    return fmt::format("the sides give the same bits{}. {}.",
                       explanation.is_model ? " in all " + counted(explanation.nodes, "node") : "",
                       bounds);
  }
  return fmt::format(
      "{}.{} {}{}.", cause(explanation), cause_sentence(explanation), bounds,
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

std::string event_sentence(const Explanation& explanation) {
  const ScriptEvent event = explanation.scenario.value_or(ScenarioReport{}).event;
  return event.kind == ScriptEvent::Kind::kNone
             ? ""
             : fmt::format(" It comes with a {}: {}.", event.name(), event.words);
}

std::string switch_sentence(const Explanation& explanation) {
  const std::optional<SwitchReport>& report = explanation.cause_switch;
  if (!report) {
    return "";
  }
  return explanation.captured || report->switches.size() > 1
             ? fmt::format(" It goes away with {}.", switches_phrase(*report))
             : fmt::format(" The switch that brings it on is {}.", report->switches.front().axis);
}

}  // namespace

std::string figure(double value) {
  if (!std::isfinite(value)) {
    return "not finite";
  }
  const bool whole = std::abs(value) >= 10 && std::abs(value) < 1e7;
  return whole ? with_commas(std::llround(value)) : fmt::format("{:.2g}", value);
}

std::string sides_phrase(const Both<bool>& sides) {
  return sides[0] && sides[1] ? "both sides" : fmt::format("side {}", kSideNames[sides[0] ? 0 : 1]);
}

std::string token_phrase(const Explanation& explanation, int32_t sequence, int32_t position) {
  if (sequence == TraceRow::kAll || position == TraceRow::kAll) {
    return sequence == TraceRow::kAll ? fmt::format("row {}", position)
                                      : fmt::format("sequence {}", sequence);
  }
  if (explanation.sequences > 1 || explanation.scenario) {
    return fmt::format("position {} of {} {}", position,
                       explanation.scenario ? "request" : "sequence", sequence);
  }
  return fmt::format("{} {}", explanation.is_model ? "position" : "row", position);
}

std::string location_phrase(const Explanation& explanation, const Location& location) {
  return fmt::format("{}, {}", location.node,
                     token_phrase(explanation, location.sequence, location.position));
}

std::string odd_runs_phrase(const RepeatCount& count) {
  return fmt::format("{} of {}", count.odd, counted(count.runs, "run"));
}

std::string switches_phrase(const SwitchReport& report) {
  std::vector<std::string> words(report.switches.size());
  std::ranges::transform(report.switches, words.begin(), &Switch::to_string);
  return listed(words);
}

std::string headline(const Explanation& explanation) {
  return fmt::format("{}: {}{}{}", name_of(explanation.verdict), answer(explanation),
                     event_sentence(explanation), switch_sentence(explanation));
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
