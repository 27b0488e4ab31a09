#include "harness/explain/explain.h"

#include <algorithm>

#include "engine/base/strings.h"
#include "harness/explain/blame.h"
#include "harness/explain/cure.h"
#include "harness/explain/orders.h"
#include "harness/explain/repeats.h"
#include "harness/explain/reproducer.h"
#include "harness/explain/summary.h"
#include "harness/explain/switches.h"

namespace lockstep {
namespace {

/// For whole runs of each side; and more where no difference leads to a node to repeat instead.
constexpr double kRepeatSeconds = 5;
constexpr double kMoreRepeatSeconds = 15;
/// For each side of each source other than the suspect.
constexpr double kExampleSeconds = 0.4;

class Explainer {
 public:
  Explainer(Subject& subject, const Both<Setup>& setups, const ExplainOptions& options)
      : inquiry_{subject, options},
        repeaters_{Repeater(inquiry_, inquiry_.side(setups[0])),
                   Repeater(inquiry_, inquiry_.side(setups[1]))} {
    note_idle_choices(setups);
  }

  Explanation run() && {
    investigate();
    if (inquiry_.options.folder && !result_.reproducer) {
      remove_reproducer(*inquiry_.options.folder);
    }
    inquiry_.progress(1, "finishing");
    return std::move(result_);
  }

 private:
  bool races() const { return result_.sides[0].races() || result_.sides[1].races(); }

  void investigate() {
    repeat_sides(kRepeatSeconds);
    check_forced_kernel();
    if (!races() && !first_difference(repeaters_[0].usual(), repeaters_[1].usual())) {
      repeat_sides(kMoreRepeatSeconds);
    }
    describe_subject();
    if (races()) {
      explain_race();
    } else {
      explain_difference();
    }
  }

  /// Two setups that come to the same would be `identical` for no good reason.
  void note_idle_choices(const Both<Setup>& asked) {
    if (asked[0] != asked[1] && repeaters_[0].side().setup == repeaters_[1].side().setup) {
      const int64_t grain = inquiry_.subject.grain();
      const std::string clamped = grain > 1 ? fmt::format("its batches are multiples of {}", grain)
                                            : "neither batch is smaller than the input";
      result_.notes.push_back(fmt::format(
          "The two setups come to the same here: {}.",
          asked[0].batch() != asked[1].batch() ? clamped : "no backend tells them apart"));
    }
  }

  void repeat_sides(double seconds) {
    for (const size_t side : kSides) {
      inquiry_.progress(0.15 * static_cast<double>(side),
                        fmt::format("running side {}, {}", kSideNames[side],
                                    repeaters_[side].side().setup.to_string()));
      Repeater& repeater = repeaters_[side];
      repeater.repeat(seconds);
      sides_[side] = repeater.side();
      traces_[side] = &repeater.usual();
      SideReport& report =
          result_.sides[side] = {.setup = sides_[side].setup,
                                 .exact = repeater.exact(),
                                 .whole = repeater.tally(),
                                 .seconds = repeater.seconds(),
                                 .tracing_changes_it = repeater.tracing_changes_it()};
      for (const auto& [name, backend] : sides_[side].runtime->backends()) {
        report.facts.insert(backend.environment.begin(), backend.environment.end());
      }
    }
  }

  void check_forced_kernel() const {
    const std::string& forced = inquiry_.options.forced_kernel;
    bool ran = forced.empty();
    for (const Trace* trace : traces_) {
      for (const TracedNode& node : trace->nodes) {
        ran = ran || std::ranges::count(node.kernels, forced, &TracedNode::KernelUse::name) > 0;
      }
    }
    if (!ran) {
      refuse("kernel {} ran on neither side (`lockstep info --kernels` lists them)",
             printable(forced));
    }
  }

  void describe_subject() {
    const Subject& subject = inquiry_.subject;
    result_.subject = subject.name();
    result_.is_model = subject.is_model();
    result_.backward = subject.is_model() && !subject.ends_in_logits();
    result_.tokens = subject.tokens();
    result_.nodes = std::ssize(subject.nodes());
    result_.layers = std::ranges::max_element(subject.nodes(), {}, &Node::layer)->layer + 1;
    result_.sequences =
        std::ranges::max_element(traces_[0]->tokens, {}, &TraceRow::sequence)->sequence + 1;
  }

  void repeat_suspect(const Suspect& suspect, double seconds) {
    result_.repeated_node = suspect.site.problem.node().name();
    inquiry_.progress(0.8, "repeating " + result_.repeated_node);
    for (const size_t side : kSides) {
      result_.sides[side].node = repeat_node(suspect.site, sides_[side], suspect.spot.row, seconds);
    }
  }

  void explain_race() {
    for (const size_t side : kSides) {
      if (const std::optional<Spot> spot = repeaters_[side].race()) {
        follow_race(*spot, side);
        return;
      }
    }
    result_.verdict = Verdict::kRace;
    blame_plan(result_.sides[0].races() ? 0 : 1);
  }

  void blame_plan(size_t side) {
    if (inquiry_.subject.is_model() && !result_.culprit) {
      inquiry_.progress(0.9, "turning the plan's switches off");
      result_.culprit = find_switch(inquiry_, repeaters_[side], side);
    }
  }

  /// From the spot at which a whole run strayed.
  void follow_race(Spot spot, size_t side) {
    if (std::optional<Repeater> poisoned =
            repeaters_[side].steady_when_poisoned(spot.node, kRepeatSeconds)) {
      repeaters_[side] = std::move(*poisoned);
      result_.notes.push_back(
          fmt::format("Side {} varied from run to run until its memory was poisoned: it reads what "
                      "other work left there. It is explained with poison=on.",
                      kSideNames[side]));
      investigate();
      return;
    }
    const Suspect suspect{spot, 0, capture_site(inquiry_, sides_[side], spot.node)};
    repeat_suspect(suspect, HUGE_VAL);
    if (result_.sides[side].node.odd == 0) {
      blame_plan(side);
    }
    report_race(suspect, side);
  }

  void report_race(const Suspect& suspect, size_t side) {
    result_.verdict = Verdict::kRace;
    result_.first = describe_node(suspect, sides_, traces_);
    reproduce({suspect, Verdict::kRace, side}, {});
  }

  /// Repeats single nodes, and reports a race at the first that strays.
  bool meets_race(const Survey& found, const Suspect* suspect) {
    for (const size_t side : kSides) {
      if (const std::optional<Spot>& spot = found.strays[side]) {
        ++result_.sides[side].whole.runs;
        ++result_.sides[side].whole.odd;
        follow_race(*spot, side);
        return true;
      }
    }
    const auto strays = [&](const Suspect& node, double seconds) {
      repeat_suspect(node, seconds);
      if (races()) {
        report_race(node, result_.sides[0].races() ? 0 : 1);
      }
      return races();
    };
    for (const std::optional<Suspect>& node : found.unfaithful) {
      if (node && strays(*node, HUGE_VAL)) {
        return true;
      }
    }
    for (const Suspect& node : found.examples) {
      if (suspect != nullptr && node.spot.node != suspect->spot.node &&
          strays(node, kExampleSeconds)) {
        return true;
      }
    }
    return suspect != nullptr && strays(*suspect, HUGE_VAL);
  }

  void explain_difference() {
    const Survey found = survey(inquiry_, sides_, traces_);
    const Suspect* suspect = found.fault ? &found.fault->suspect : nullptr;
    suspect = suspect == nullptr && found.first ? &*found.first : suspect;
    if (meets_race(found, suspect)) {
      return;
    }
    summarise(inquiry_, found, sides_, traces_, result_);
    if (suspect != nullptr) {
      study(found, *suspect);
    }
  }

  void study(const Survey& found, const Suspect& suspect) {
    const NodeFinding& finding = found.nodes[suspect.spot.node];
    inquiry_.progress(0.82, "changing one axis at a time");
    blame(found);

    inquiry_.progress(0.88, "probing the order of summation");
    const std::vector<ProductTarget> targets = product_targets(suspect, finding);
    if (!targets.empty() && !found.fault) {
      const ProductTarget& target = targets.front();
      result_.orders = {
          suspect.site.problem.node().name(),
          target.stage.empty() ? std::nullopt : std::optional(std::string(target.stage)),
          {order_of(inquiry_, suspect.site, sides_[0], target),
           order_of(inquiry_, suspect.site, sides_[1], target)}};
    }

    for (const size_t side : {size_t{1}, size_t{0}}) {
      // A kernel that is wrong alone may show otherwise under another plan, and is wrong all the
      // same.
      if (found.unfaithful[side] && !result_.passed() &&
          !breaks_bound(suspect, sides_[side], inquiry_.pool)) {
        blame_plan(side);
      }
    }
    if (!result_.culprit || !found.fault) {
      inquiry_.progress(0.92, "trying a cure");
      result_.trial =
          try_cure(inquiry_, sides_, found, {result_.sides[0].seconds, result_.sides[1].seconds});
    }
    reproduce({suspect, result_.verdict, finding.faulty[1] ? size_t{1} : size_t{0}}, targets);
  }

  /// Where one side has a bug, the question is what brings that on, whatever else moves the bits.
  void blame(const Survey& found) {
    if (const std::optional<Fault>& fault = found.fault) {
      const Agreement equally_wrong = [&](const Side& one, const Side& other) {
        return breaks_bound(fault->suspect, one, inquiry_.pool) ==
               breaks_bound(fault->suspect, other, inquiry_.pool);
      };
      if (!equally_wrong(sides_[0], sides_[1])) {
        result_.axes = blame_axes(inquiry_, sides_, equally_wrong);
        return;
      }
    }
    if (found.first) {
      result_.axes = blame_axes(inquiry_, sides_, same_bits(inquiry_, sides_, traces_));
    }
  }

  void reproduce(const Symptom& symptom, const std::vector<ProductTarget>& targets) {
    if (const std::optional<std::filesystem::path>& folder = inquiry_.options.folder) {
      inquiry_.progress(0.98, "writing a reproducer");
      remove_reproducer(*folder);
      Reproducer reproducer = write_case(inquiry_, sides_, symptom, *folder);
      write_programs(inquiry_, sides_, symptom, targets, *folder, reproducer);
      result_.reproducer = std::move(reproducer);
    }
  }

  Inquiry inquiry_;
  Both<Repeater> repeaters_;
  Both<Side> sides_;
  Both<const Trace*> traces_{};  ///< The usual one of each side.
  Explanation result_;
};

}  // namespace

Explanation explain(Subject& subject, const Both<Setup>& setups, const ExplainOptions& options) {
  return Explainer(subject, setups, options).run();
}

}  // namespace lockstep
