#include "harness/audit/auditor.h"

#include <algorithm>
#include <limits>
#include <set>

#include "harness/audit/causes.h"
#include "harness/audit/hearing.h"
#include "harness/explain/effect.h"
#include "harness/explain/phrases.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

using enum Watch::Nodes;

constexpr double kRepeatSeconds = 3;

class Auditor {
 public:
  Auditor(Performer& performer, const Matter& matter, const Both<Setup>& setups)
      : performer_(performer), matter_(matter) {
    for (const size_t side : kSides) {
      parts_[side] = matter.part(performer, side, setups[side]);
      result_.sides[side] = performer.describe(parts_[side].setup, matter.widest);
      report_.traced[side] = performer.shows_nodes(setups[side]);
      for (const std::string& choice :
           setups[side].is_outside()
               ? performer.description(setups[side]).idle_choices(setups[side])
               : std::vector<std::string>{}) {
        result_.notes.push_back(fmt::format(
            "{} had no effect on side {}: its engine has no such axis.", choice, kSideNames[side]));
      }
    }
    report_.lined_up = setups[0].get("engine") != setups[1].get("engine");
    report_.one_program = setups[0].program() == setups[1].program();
    result_.subject = matter.name;
    result_.tokens = matter.tokens;
    if (setups[0] != setups[1] && parts_[0].setup == parts_[1].setup && !matter.scenario) {
      result_.notes.emplace_back("The two setups come to the same here.");
    }
  }

  Explanation run() && {
    try {
      investigate();
    } catch (const PartFailure& failure) {
      report_failure(failure);
    }
    progress(1, "finishing");
    return std::move(result_);
  }

 private:
  void investigate() {
    progress(0, "comparing the logits");
    const Contrast plain = compare_sides(kNone);
    describe_run(plain);
    for (const size_t side : kSides) {
      progress(0.2 + 0.1 * static_cast<double>(side),
               fmt::format("repeating side {}", kSideNames[side]));
      repeat(side);
    }
    result_.outside = report_;
    if (result_.sides[0].races() || result_.sides[1].races()) {
      follow_race(result_.sides[0].races() ? 0 : 1);
    } else {
      explain_difference(plain);
    }
  }

  /// Under a setup that was only tried on the way, it ends no more than that search.
  void report_failure(const PartFailure& failure) {
    const Both<bool> sides = {failure.setup == parts_[0].setup, failure.setup == parts_[1].setup};
    result_.outside = result_.outside.value_or(report_);
    if (!sides[0] && !sides[1]) {
      result_.notes.push_back(fmt::format("The search for a cause ended at {}, with {}.",
                                          failure.setup.to_string(), failure.what()));
      return;
    }
    result_.verdict = Verdict::kBug;
    result_.fault = {
        {{.node = std::string(kTheEngine), .sequence = TraceRow::kAll, .position = TraceRow::kAll}},
        sides,
        failure.what()};
  }

  void progress(double share, const std::string& step) const {
    if (performer_.options().on_progress) {
      performer_.options().on_progress(share, step);
    }
  }

  Contrast compare_sides(Watch::Nodes nodes) {
    const Take take = record_take(performer_, parts_[0], nodes);
    Contrast found = contrast(performer_, take, parts_[1], nodes);
    const Both<Played> played = {take.played, found.played};
    for (const size_t side : kSides) {
      if (nodes == kNone) {
        digests_[side] = played[side].digest;
        result_.sides[side].seconds = played[side].seconds;
      } else {
        result_.sides[side].tracing_changes_it = played[side].digest != digests_[side];
      }
    }
    return found;
  }

  void describe_run(const Contrast& plain) {
    for (const Script& script : parts_[1].scripts) {
      for (const ScriptToken& token : script.actions.front().tokens) {
        result_.sequences = max64(result_.sequences, token.request + 1);
      }
    }
    if (plain.first() != nullptr) {
      result_.logits = plain.logits;
    }
    if (!matter_.scenario) {
      return;
    }
    ScenarioReport& scenario = result_.scenario.emplace(ScenarioReport{*matter_.scenario});
    scenario.outcome = {
        fmt::format("{}: {}", scenario.kind, counted(plain.evaluations, "evaluation"))};
    std::set<std::vector<Token>> texts;
    for (const auto& [request, completion] : plain.completions) {
      texts.insert(completion);
    }
    if (!texts.empty()) {
      scenario.outcome.push_back(counted(std::ssize(texts), "distinct completion"));
    }
  }

  bool wants_more(int64_t runs, const Stopwatch& stopwatch) const {
    const std::optional<int64_t> fixed = performer_.options().repeats;
    return runs < fixed.value_or(kEnoughRepeats) &&
           (fixed || runs < 2 || stopwatch.seconds() < kRepeatSeconds);
  }

  void repeat(size_t side) {
    std::map<std::string, int64_t> counts = {{digests_[side], 1}};
    RepeatCount& whole = result_.sides[side].whole = {1};
    for (const Stopwatch stopwatch; wants_more(whole.runs, stopwatch); ++whole.runs) {
      ++counts[performer_.play(parts_[side], kNone, [](const Sight&) { return true; }).digest];
    }
    whole.odd = whole.runs - std::ranges::max_element(counts, {}, [](const auto& entry) {
                               return entry.second;
                             })->second;
  }

  void follow_race(size_t side) {
    result_.verdict = Verdict::kRace;
    result_.logits.reset();
    progress(0.5, "looking for the node that varies");
    const Take take = record_take(performer_, parts_[side], kAll, true);
    const Stopwatch stopwatch;
    for (int64_t runs = 1; !result_.first && wants_more(runs, stopwatch); ++runs) {
      const Contrast again = contrast(performer_, take, parts_[side], kAll);
      if (const Contrast::Node* first = again.first()) {
        result_.first = {first->place};
      }
    }
    if (parts_[side].setup.is_outside()) {
      progress(0.75, "turning the engine's switches off");
      result_.culprit =
          find_steadying_switch(performer_, matter_, side, result_.sides[side], report_.switches);
      result_.outside = report_;
    }
  }

  void explain_difference(const Contrast& plain) {
    progress(0.4, "comparing the nodes");
    const bool traces = report_.traced[0] && report_.traced[1];
    const Contrast traced = traces ? compare_sides(report_.lined_up ? kLayers : kAll) : plain;
    report_.tracing_hides = plain.first() != nullptr && traced.first() == nullptr;
    result_.outside = report_;
    progress(0.6, "judging the nodes");
    hear(performer_, parts_, plain, traced, result_);
    add_growth(report_.tracing_hides ? plain : traced);
    if (plain.first() == nullptr) {
      return;
    }
    note_large_drift(plain.logits);
    const Both<Setup> setups = {parts_[0].setup, parts_[1].setup};
    if (report_.lined_up) {
      const auto engine = [&](size_t side) {
        return setups[side].is_outside() ? setups[side].get("engine") : "lockstep";
      };
      result_.axes = {{"engine", {engine(0), engine(1)}, true}};
      return;
    }
    progress(0.75, "changing one axis at a time");
    if (!matter_.scenario) {
      result_.axes = blame_outside_axes(performer_, matter_, setups);
    }
    progress(0.85, "turning the engine's switches off");
    report_ = result_.outside.value_or(report_);
    result_.culprit = find_outside_switch(performer_, matter_, setups, report_.switches);
    result_.outside = report_;
  }

  /// Only of the nodes whose values are at hand.
  void add_growth(const Contrast& found) {
    result_.nodes = std::ssize(found.nodes);
    for (const Contrast::Node& node : found.nodes) {
      result_.layers = max64(result_.layers, node.place.layer + 1);
      const bool is_source = &node == found.first() && result_.errors;
      if (node.relative || is_source) {
        const double own = is_source ? result_.sources.front().relative : 0;
        const double least = node.first ? std::numeric_limits<double>::min() : 0;
        result_.growth.push_back({node.place.node, node.place.layer, node.layer_output,
                                  std::max(node.relative.value_or(own), least), own});
      }
    }
  }

  void note_large_drift(const LogitsReport& logits) {
    if (logits.kl_mean > kLargeDivergence && !result_.fault) {
      result_.notes.push_back(fmt::format(
          "A mean KL above {} is more than rounding usually gives. Nodes are judged one at a time, "
          "so {}: see where the growth leaps.",
          kLargeDivergence,
          report_.lined_up
              ? "the engines may still read the file as two models"
              : "a fault may lie between them, or a mixture may have chosen other experts"));
    }
  }

  Performer& performer_;
  const Matter& matter_;
  Both<Part> parts_;
  Both<std::string> digests_;  ///< Of each side's first plain run.
  OutsideReport report_;
  Explanation result_;
};

}  // namespace

Explanation audit_matter(Performer& performer, const Matter& matter, const Both<Setup>& setups) {
  return Auditor(performer, matter, setups).run();
}

}  // namespace lockstep
