// The one pipeline from two setups to a verdict. Each step runs where the engines have the
// capability for it, and is reported as not checked where they do not.
#include <algorithm>

#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "harness/explain/steps.h"

namespace lockstep {
namespace {

using enum Capability;

/// Nominal seconds for repeating each side. Replayed sides get more, because every second run is
/// traced.
constexpr double kPlainRepeatSeconds = 3;
constexpr double kRepeatSeconds = 5;
/// For sides that agree, since only whole runs can then reveal a race.
constexpr double kMoreRepeatSeconds = 15;
/// For finding the node of a race.
constexpr double kLocateSeconds = 30;
/// For each side of each source other than the suspect.
constexpr double kExampleSeconds = 0.4;

class Explainer {
 public:
  Explainer(const Both<Workload>& workloads, const Both<Setup>& setups, Engines& engines,
            const ExplainOptions& options)
      : context_(workloads, engines, options),
        sides_{context_.side(setups[0], 0), context_.side(setups[1], 1)},
        repeaters_(start_repeaters()) {
    describe_workload();
    note_idle_choices(setups);
    note_missing_capabilities();
  }

  Explanation run() && {
    try {
      investigate();
    } catch (const EngineFailure& failure) {
      report_failure(failure);
    }
    if (result_.verdict == Verdict::kRace && result_.first) {
      result_.cause = {result_.first->location,
                       {result_.sides[0].races(), result_.sides[1].races()}};
    }
    if (!result_.reproducer) {
      remove_earlier_reproducer();
    }
    context_.progress(1, "finishing");
    return std::move(result_);
  }

 private:
  bool both_can(Capability capability) const {
    return sides_[0].can(capability) && sides_[1].can(capability);
  }
  bool races() const { return result_.sides[0].races() || result_.sides[1].races(); }
  Both<const Trace*> traces() const { return {&repeaters_[0].usual(), &repeaters_[1].usual()}; }

  Both<Repeater> start_repeaters() {
    const Workload& workload = context_.workload();
    for (const Side& side : sides_) {
      try {
        if (!workload.has_logits()) {
          side.engine->require(workload.op ? kOps : kGradients);
        }
      } catch (const Unavailable& error) {
        refuse("{}", error.what());  // No other machine could do it either.
      }
    }
    context_.prepare_replay(sides_);
    return {Repeater(context_.workloads[0], sides_[0], context_.replays()),
            Repeater(context_.workloads[1], sides_[1], context_.replays())};
  }

  void describe_workload() {
    const Workload& workload = context_.workload();
    result_.subject = workload.name;
    result_.is_model = !workload.op;
    result_.backward = !workload.op && !workload.has_logits();
    result_.output =
        workload.has_logits() && workload.model->embeds() ? kEmbeddingsRole : result_.output;
    result_.tokens = workload.tokens();
    result_.nodes = std::ssize(context_.nodes());
    for (const Node& node : context_.nodes()) {
      result_.layers = max64(result_.layers, node.layer + 1);
    }
    if (workload.is_scenario()) {
      result_.scenario = {workload.script->scenario};
    } else if (workload.script) {
      result_.sequences = std::ssize(workload.script->sequences());
    }
    for (const size_t side : kSides) {
      const Description& engine = sides_[side].engine->description();
      result_.sides[side] = {sides_[side].setup, engine.exact, engine.facts};
    }
    if (!context_.replays() && !both_can(kGraph)) {
      result_.captured = {.different_engines = different_engines(sides_)};
    }
  }

  /// Two setups that come to the same would be `identical` for no good reason.
  void note_idle_choices(const Both<Setup>& asked) {
    for (const size_t side : kSides) {
      for (const std::string& choice : sides_[side].engine->idle_choices()) {
        result_.notes.push_back(
            fmt::format("{} had no effect on side {}: nothing in its setup uses it.", choice,
                        kSideNames[side]));
      }
    }
    if (asked[0] != asked[1] && sides_[0].setup == sides_[1].setup && !result_.scenario) {
      const int64_t multiple = context_.workload().batch_multiple();
      const std::string clamped = multiple > 1
                                      ? fmt::format("its batches are multiples of {}", multiple)
                                      : "neither batch is smaller than the input";
      const std::string why =
          asked[0].batch() != asked[1].batch() ? clamped : "no backend tells them apart";
      if (context_.options.needs_two_setups) {
        refuse("--a and --b come to the same setup, {}, since {}", sides_[0].setup.to_string(),
               why);
      }
      result_.notes.push_back(fmt::format("The two setups come to the same here: {}.", why));
    }
  }

  void note_missing_capabilities() {
    const auto needs = [&](Capability capability, const char* steps, const char* lack) {
      if (!both_can(capability)) {
        const Side& side = sides_[sides_[0].can(capability) ? 1 : 0];
        result_.not_checked.push_back(
            fmt::format("{}, since {} {}", steps, side.engine->description().name, lack));
      }
    };
    needs(kNodes, "which node differs first", "shows only its logits");
    needs(kOperands, "the error bounds of its nodes", "shows no operands");
    needs(kOps, "later sources, the order of summation and a reproducer", "cannot run a single op");
    if (const Workload& workload = context_.workload();
        workload.has_logits() && !context_.has_reference()) {
      result_.not_checked.push_back(
          "each side's layers and logits against float64, since our engine refuses the model: " +
          workload.model->refusal());
    }
  }

  /// Under a setup that was only tried on the way, a failure ends no more than that search.
  void report_failure(const EngineFailure& failure) {
    const Setup failed = failure.setup.value_or(Setup{});
    const Both<bool> sides = {failed == sides_[0].setup, failed == sides_[1].setup};
    if (!sides[0] && !sides[1]) {
      result_.notes.push_back(fmt::format("The search for a cause ended at {}, with {}.",
                                          failure.setup ? failed.to_string() : "another setup",
                                          failure.what()));
      return;
    }
    report_fault(
        {.message = failure.what()}, sides,
        {{.node = std::string(kTheEngine), .sequence = TraceRow::kAll, .position = TraceRow::kAll}},
        result_);
    if (const std::shared_ptr<const OpInstance>& op = context_.workload().op; op && !failure.hung) {
      reproduce({{0, {}, *op}, Verdict::kBug, sides[1] ? size_t{1} : size_t{0}}, {});
    }
  }

  void investigate() {
    repeat_sides(context_.replays() ? kRepeatSeconds : kPlainRepeatSeconds);
    if (context_.replays()) {
      check_forced_kernel();
      if (!races() && !first_difference(*traces()[0], *traces()[1])) {
        repeat_sides(kMoreRepeatSeconds);
      }
    }
    if (races()) {
      explain_race();
      return;
    }
    for (const size_t side : kSides) {
      if (side == 0 || !result_.scenario) {
        context_.remember(sides_[side], repeaters_[side].usual());
      }
    }
    context_.replays() ? explain_by_replay() : explain_by_capture();
  }

  void repeat_sides(double seconds) {
    for (const size_t side : kSides) {
      Repeater& repeater = repeaters_[side];
      context_.progress(
          0.15 * static_cast<double>(side),
          fmt::format("running side {}, {}", kSideNames[side], sides_[side].setup.to_string()));
      repeater.repeat(context_.limit(seconds))
          .locate_race(context_.replays() ? kLocateSeconds : seconds);
      SideReport& report = result_.sides[side];
      report = {.setup = sides_[side].setup,
                .exact = repeater.exact(),
                .facts = report.facts,
                .whole = repeater.count(),
                .seconds = repeater.seconds(),
                .tracing_changes_it = repeater.tracing_changes_it()};
    }
  }

  void check_forced_kernel() const {
    const std::string& forced = context_.options.forced_kernel;
    bool ran = forced.empty();
    for (const Trace* trace : traces()) {
      for (const TracedNode& node : trace->nodes) {
        ran = ran || std::ranges::count(node.kernels.uses, forced, &KernelLog::Use::name) > 0;
      }
    }
    if (!ran) {
      refuse("kernel {} ran on neither side (`lockstep info --kernels` lists them)",
             printable(forced));
    }
  }

  void explain_race() {
    for (const size_t side : kSides) {
      const std::optional<NodeDifference> node = repeaters_[side].race();
      if (node && context_.replays()) {
        follow_race(*node, side);
        return;
      }
      if (node && !result_.first) {
        result_.first = {node->location};
      }
    }
    result_.verdict = Verdict::kRace;
    blame_switches_of(result_.sides[0].races() ? 0 : 1);
  }

  void blame_switches_of(size_t side) {
    if (result_.is_model && !result_.cause_switch) {
      context_.progress(0.9, "turning the switches off");
      find_switches_of_side(context_, repeaters_[side], side, result_);
    }
  }

  /// Stale scratch varies with the threads' timing, and is no race. If a side with its memory
  /// poisoned is steady, and has NaN at the node that varied, it is explained in that form.
  bool is_steady_when_poisoned(size_t node, size_t side) {
    const Setup setup = Setup(sides_[side].setup).set("poison", "on");
    if (setup == sides_[side].setup || !result_.is_model) {
      return false;
    }
    Repeater poisoned(context_.workload(), context_.side(setup), true);
    const Trace trace = context_.fetch(poisoned.side(), {node}).trace;
    if (std::ranges::none_of(trace.nodes[node].values, [](float y) { return std::isnan(y); }) ||
        poisoned.repeat(context_.limit(kRepeatSeconds)).count().odd > 0 ||
        first_difference(poisoned.usual(), trace)) {
      return false;
    }
    sides_[side] = poisoned.side();
    repeaters_[side] = std::move(poisoned);
    result_.notes.push_back(
        fmt::format("Side {} varied from run to run until its memory was poisoned: it reads what "
                    "other work left there. It is explained with poison=on.",
                    kSideNames[side]));
    return true;
  }

  /// From the node at which a whole run left the usual one.
  void follow_race(const NodeDifference& node, size_t side) {
    if (is_steady_when_poisoned(node.node, side)) {
      investigate();
      return;
    }
    const Suspect suspect{
        node.node, {node.first_row}, fetch_instance(context_, sides_[side], node.node)};
    repeat_suspect(suspect, HUGE_VAL);
    if (result_.sides[side].node.odd == 0) {
      blame_switches_of(side);
    }
    report_race(suspect, side);
  }

  void repeat_suspect(const Suspect& suspect, double seconds) {
    result_.repeated_node = suspect.instance.node().name();
    context_.progress(0.8, "repeating " + result_.repeated_node);
    for (const size_t side : kSides) {
      result_.sides[side].node = repeat_node(suspect, sides_[side], seconds);
    }
  }

  void report_race(const Suspect& suspect, size_t side) {
    result_.verdict = Verdict::kRace;
    result_.first = describe_node(suspect, sides_, traces());
    reproduce({suspect, Verdict::kRace, side}, {});
  }

  /// Reports a race if a further whole run of a side has left its usual trace.
  bool follows_stray_run(const Both<std::optional<NodeDifference>>& strays) {
    for (const size_t side : kSides) {
      if (const std::optional<NodeDifference>& node = strays[side]) {
        ++result_.sides[side].whole.runs;
        ++result_.sides[side].whole.odd;
        follow_race(*node, side);
        return true;
      }
    }
    return false;
  }

  /// Repeats single nodes, and reports a race at the first that varies.
  bool meets_race(const Replay& replay, const Suspect* suspect) {
    if (follows_stray_run(replay.races)) {
      return true;
    }
    const auto varies = [&](const Suspect& node, double seconds) {
      repeat_suspect(node, seconds);
      if (races()) {
        report_race(node, result_.sides[0].races() ? 0 : 1);
      }
      return races();
    };
    for (const std::optional<Suspect>& node : replay.unlike_run) {
      if (node && varies(*node, HUGE_VAL)) {
        return true;
      }
    }
    for (const Suspect& node : replay.examples) {
      if (suspect != nullptr && node.node != suspect->node && varies(node, kExampleSeconds)) {
        return true;
      }
    }
    return suspect != nullptr && varies(*suspect, HUGE_VAL);
  }

  void explain_by_replay() {
    Both<Trace> layers;
    Both<std::optional<NodeDifference>> strays;
    for (size_t side = 0; side < sides_.size() && context_.has_reference(); ++side) {
      layers[side] = record(context_.workload(), sides_[side], {{Watch::Nodes::kAll, true}}).trace;
      strays[side] = first_difference(*traces()[side], layers[side]);
    }
    if (follows_stray_run(strays)) {
      return;
    }
    // The plain run is made anew only where it has other bits than the traced one.
    const auto runs_of = [&](size_t side) {
      return result_.sides[side].tracing_changes_it ? RunsOfText{}
                                                    : RunsOfText{&layers[side], &layers[side]};
    };
    const Both<std::optional<Violation>> of_layers =
        check_reference(context_, sides_, {repeaters_[0].declared(), repeaters_[1].declared()}, {},
                        {runs_of(0), runs_of(1)}, result_);
    layers = {};
    std::vector<Violation> wrong;
    for (const std::optional<ReferenceFindings>& findings : result_.reference) {
      std::ranges::copy(findings.value_or(ReferenceFindings{}).violations,
                        std::back_inserter(wrong));
    }
    const Replay replay = replay_graph(context_, sides_, traces(), wrong);
    const std::optional<Suspect>& chosen = replay.fault ? replay.fault : replay.first;
    if (meets_race(replay, chosen ? &*chosen : nullptr)) {
      return;
    }
    summarise(context_, replay, sides_, traces(), result_);
    if (const std::optional<Violation>& violation = of_layers[of_layers[1] ? 1 : 0];
        violation && !replay.fault) {
      report_fault(*violation, {of_layers[0].has_value(), of_layers[1].has_value()},
                   {violation->location}, result_);
    } else if (chosen) {
      const auto source = std::ranges::find(replay.examples, main_source(replay), &Suspect::node);
      const bool is_later =
          !replay.fault && source != replay.examples.end() && source->node != chosen->node;
      study(replay, is_later ? *source : *chosen, is_later);
    }
  }

  void study(const Replay& replay, const Suspect& suspect, bool follows_first) {
    const NodeFinding& finding = replay.nodes[suspect.node];
    const auto fails = [&](const Side& side) {
      return context_.checker.fails(suspect.instance, suspect.element, side);
    };
    // Where one side has a bug, the question is what brings that on, whatever else moves the bits.
    if (replay.fault && fails(sides_[0]) != fails(sides_[1])) {
      blame([&](const Side& one, const Side& other) { return fails(one) == fails(other); });
    } else if (follows_first) {
      blame([&](const Side& one, const Side& other) {
        return one.run_op(suspect.instance).values.bytes() ==
               other.run_op(suspect.instance).values.bytes();
      });
    } else if (replay.first) {
      blame_bits(Watch::Nodes::kAll);
    }

    context_.progress(0.88, "probing the order of summation");
    if (!replay.fault) {
      result_.orders = orders_of(context_, sides_, suspect, finding.stages);
    }
    for (const size_t side : {1, 0}) {
      // If the node fails alone, its kernel is at fault, and no switch.
      if (replay.unlike_run[side] && !result_.passed() && !fails(sides_[side])) {
        blame_switches_of(side);
      }
    }
    if ((!result_.cause_switch || !replay.fault) && both_can(kGraph)) {
      context_.progress(0.92, "trying a cure");
      result_.workaround = find_workaround(context_, sides_, replay,
                                           {result_.sides[0].seconds, result_.sides[1].seconds});
    } else if (!replay.fault && !different_engines(sides_)) {
      find_cure();
    }
    reproduce({suspect, result_.verdict, finding.faulty[1] ? size_t{1} : size_t{0}},
              sum_targets(suspect, finding.stages));
  }

  void blame(const Agreement& agree) {
    context_.progress(0.82, "changing one axis at a time");
    result_.axes = blame_axes(context_, sides_, agree);
  }

  void blame_bits(Watch::Nodes nodes) {
    blame([&](const Side& one, const Side& other) { return context_.agree(one, other, nodes); });
  }

  /// So that nothing of an earlier explanation is taken for this one's.
  void remove_earlier_reproducer() const {
    if (const std::optional<std::filesystem::path>& folder = context_.options.folder) {
      for (const std::filesystem::path& file : reproducer_files(*folder)) {
        std::filesystem::remove(file);
      }
    }
  }

  void reproduce(const Symptom& symptom, const std::vector<SumTarget>& targets) {
    if (const std::optional<std::filesystem::path>& folder = context_.options.folder) {
      context_.progress(0.98, "writing a reproducer");
      remove_earlier_reproducer();
      result_.reproducer = write_reproducer(context_, sides_, symptom, targets, *folder);
    }
  }

  void explain_by_capture() {
    const CaptureResult found = compare_and_capture(context_, repeaters_, result_);
    for (const size_t side : kSides) {
      if (result_.sides[side].tracing_changes_it && sides_[side].can(kTransparent)) {
        blame_switches_of(side);
      }
    }
    if (both_can(kGraph)) {
      if (found.suspect) {
        explain_alone(context_, sides_, *found.suspect, result_);
      }
      return;
    }
    if (both_can(kOps) && !result_.scenario) {
      run_captured_nodes(found);
    }
    if (!result_.logits) {
      return;
    }
    const bool two_engines = different_engines(sides_);
    if (two_engines || !result_.scenario) {
      found.agree ? blame(found.agree) : blame_bits(Watch::Nodes::kResults);
    }
    context_.progress(0.9, "turning the switches off");
    if (found.has_fault && result_.fault) {
      const size_t side = result_.fault->sides[1] ? 1 : 0;
      find_switches_of_fault(context_, sides_[side], side, found.has_fault, result_);
    } else if (!two_engines) {
      find_cure();
    }
  }

  void run_captured_nodes(const CaptureResult& found) {
    const bool differs = result_.first && !result_.fault && !different_engines(sides_);
    if (result_.first && differs) {
      replay_captured_nodes(context_, sides_, result_.first->location, result_);
    }
    if (const std::optional<CauseReport> cause = result_.cause;
        cause && (differs || (result_.fault && found.suspect))) {
      remove_earlier_reproducer();
      study_captured_node(context_, sides_, *cause, result_);
    }
  }

  /// Where no node can be moved to an exact kernel.
  void find_cure() {
    find_switches_of_both(context_, sides_, result_);
    const bool is_of_batch = std::ranges::any_of(
        result_.axes, [](const AxisReport& axis) { return axis.axis == "batch" && axis.matters; });
    if (is_of_batch && !result_.cause_switch && !result_.fault && !result_.scenario) {
      result_.shared_batches =
          find_shared_batches(context_, sides_[sides_[1].batch() >= sides_[0].batch() ? 1 : 0]);
    }
  }

  ExplainContext context_;
  Both<Side> sides_;
  Both<Repeater> repeaters_;
  Explanation result_;
};

}  // namespace

Explanation explain(const Both<Workload>& workloads, const Both<Setup>& setups, Engines& engines,
                    const ExplainOptions& options) {
  return Explainer(workloads, setups, engines, options).run();
}

}  // namespace lockstep
