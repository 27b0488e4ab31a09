// A scenario's cache changes as it goes, so its nodes cannot be replayed for all tokens at once, as
// a model's are. It is judged as it plays, and the one node that matters is then explained alone.
#include "harness/explain/scenario.h"

#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "harness/explain/phrases.h"
#include "harness/explain/reproducer.h"
#include "harness/explain/scenario_nodes.h"
#include "harness/scenarios/runner.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

/// For each side: to judge every evaluation from the first on, and then to repeat the whole.
constexpr double kJudgingSeconds = 4;
constexpr double kRepeatSeconds = 2;

Location location_in(const Node* node, int32_t request, int32_t position) {
  if (node == nullptr) {
    return {.node = "the session", .sequence = request, .position = position};
  }
  return {node->name(), std::string(name_of(node->op)), node->layer, request, position};
}

Location location_in(const ScenarioSpot& spot) {
  return location_in(spot.node, spot.token.request, spot.token.position);
}

std::vector<std::string> outcome_of(const Performance& performance) {
  const ScenarioFigures& figures = performance.figures;
  const Comparison drift = performance.drift.result("");
  const ModelEffect effect = drift.effect.value_or(ModelEffect{});
  std::vector<std::string> lines = {
      fmt::format("{}: {} in {}, with {}", figures.kind, counted(figures.requests, "request"),
                  counted(figures.evaluations, "evaluation"), counted(figures.events, "event"))};
  if (drift.difference.differing > 0) {
    lines.push_back(fmt::format("the logits differ by {}; the top token changes at {} of {}",
                                figure(drift.difference.relative), effect.flips,
                                counted(effect.rows, "position")));
  }
  if (figures.completions) {
    lines.push_back(counted(figures.completions->distinct, "distinct completion"));
  }
  return lines;
}

class ScenarioExplainer {
 public:
  ScenarioExplainer(const Question& question, Model& model, const ExplainOptions& options)
      : model_(model),
        asked_(std::get<ModelCase>(question.subject.question)),
        options_(options),
        scripts_(write_scripts(lexicon_of(model), std::get<Scenario>(asked_.input),
                               math::Random(question.seed, question.subject.name))),
        pool_(available_cores()),
        runner_(model, asked_, scripts_, pool_),
        eventful_(scripts_.eventful),
        sides_{make_side(question.setups[0], 1, options),
               make_side(question.setups[1], eventful_.widest(), options)} {
    result_.subject = question.subject.name;
    result_.tokens = eventful_.tokens();
    result_.nodes = std::ssize(model.graph().nodes());
    result_.layers = model.config().layers;
    report_.kind = std::get<Scenario>(asked_.input).name();
  }

  Explanation run() && {
    progress(0, "tracing the plain and the eventful run");
    first_ = first_departure(model_, scripts_, sides_);
    const PlainRun plain = runner_.record_plain(*sides_[0].runtime);
    examine(1, {&eventful_, 1}, plain);
    examine(0, scripts_.plain, plain);
    if (options_.folder) {
      remove_reproducer(*options_.folder);
    }
    conclude();
    result_.scenario = report_;
    progress(1, "finishing");
    return std::move(result_);
  }

 private:
  struct Conviction {
    Flaw flaw;
    size_t side = 0;
    const Script* script = nullptr;
  };

  void progress(double share, const std::string& step) const {
    if (options_.on_progress) {
      options_.on_progress(share, step);
    }
  }

  /// Side B is examined first, and its earliest flaw goes before any of side A's.
  void convict(const std::optional<Flaw>& flaw, size_t side, const Script& script) {
    if (flaw &&
        (!conviction_ || (conviction_->script == &script && flaw->move < conviction_->flaw.move))) {
      conviction_ = {*flaw, side, &script};
    }
  }

  void examine(size_t index, std::span<const Script> scripts, const PlainRun& plain) {
    progress(index == 1 ? 0.2 : 0.5, fmt::format("judging side {}", kSideNames[index]));
    const Side& side = sides_[index];
    SideReport& report = result_.sides[index] = {.setup = side.setup, .whole = {2}};
    for (const auto& [name, backend] : side.runtime->backends()) {
      report.facts.insert(backend.environment.begin(), backend.environment.end());
    }
    std::vector<std::string> digests;
    const Stopwatch stopwatch;
    for (const Script& script : scripts) {
      Performance performance = runner_.perform(script, *side.runtime, side.batch(), plain);
      convict(performance.cache_flaw, index, script);
      digests.push_back(performance.digest);
      report.seconds += performance.seconds;
      report.exact = report.exact && std::ranges::all_of(performance.kernels, [](const auto& used) {
                       return used.second == Guarantee::kExact;
                     });
      if (index == 1) {
        report_.outcome = outcome_of(performance);
        drifts_ = !performance.suspects.empty();
        performance.suspects.insert(first_ ? first_->move : 0);
      }
      if (judge(index, script, performance.suspects, stopwatch) != performance.digest) {
        report.whole.odd = 1;
      }
    }
    repeat(side, scripts, digests, report.whole);
  }

  /// Gives the digest of that run.
  std::string judge(size_t index, const Script& script, const std::set<int64_t>& suspects,
                    const Stopwatch& stopwatch) {
    const MoveFilter chosen = spread_and(suspects);
    const bool everything = options_.every_node || asked_.every_node;
    int64_t judged = 0;
    int64_t evaluations = 0;
    const MoveFilter wanted = [&](const Player& player) {
      const bool judges =
          chosen(player) || options_.every_node || stopwatch.seconds() < kJudgingSeconds;
      judged += judges ? 1 : 0;
      ++evaluations;
      return judges;
    };
    const Side& side = sides_[index];
    const Review review = runner_.review(script, *side.runtime, side.batch(), wanted, everything);
    convict(review.rulings.flaw, index, script);
    if (index == 1 && !review.rulings.flaw) {
      report_.outcome.push_back(fmt::format("the oracle judged {} of B's evaluations, {}",
                                            with_commas(judged),
                                            everything ? "whole" : "each by a sample"));
      result_.judged_share =
          everything ? static_cast<double>(judged) / static_cast<double>(evaluations) : 0;
    }
    return review.digest;
  }

  void repeat(const Side& side, std::span<const Script> scripts,
              const std::vector<std::string>& digests, RepeatCount& count) {
    const Stopwatch stopwatch;
    const std::optional<int64_t> fixed = options_.repeats;
    for (; count.runs < fixed.value_or(kEnoughRepeats) &&
           (fixed || stopwatch.seconds() < kRepeatSeconds);
         ++count.runs) {
      side.runtime->pool().shuffle(math::mix(count.runs));
      bool strays = false;
      for (size_t index = 0; index < scripts.size() && !strays; ++index) {
        strays = runner_.review(scripts[index], *side.runtime, side.batch(), {}, false).digest !=
                 digests[index];
      }
      count.odd += strays ? 1 : 0;
    }
    side.runtime->pool().shuffle(0);
  }

  void note_event(const Occasion& occasion) {
    report_.event = occasion.kind;
    report_.event_words = occasion.words;
  }

  void conclude() {
    if (first_) {
      result_.first = {location_in(*first_)};
      result_.verdict = Verdict::kRounding;
      note_event(first_->occasion);
    }
    if (result_.sides[0].races() || result_.sides[1].races()) {
      result_.verdict = Verdict::kRace;
    } else if (conviction_) {
      report_fault(*conviction_);
    } else if (first_) {
      study(take_specimen(model_, eventful_, sides_[1], first_->move, *first_->node), sides_[1]);
    } else if (drifts_) {
      report_fault({{.complaint = "the runs differ only under their own plans, and not with every "
                                  "node traced and none fused"},
                    1});
    }
  }

  void report_fault(const Conviction& conviction) {
    const Flaw& flaw = conviction.flaw;
    result_.verdict = Verdict::kBug;
    result_.fault = {{location_in(flaw.node, flaw.request, flaw.position)},
                     {conviction.side == 0, conviction.side == 1},
                     flaw.complaint};
    note_event(flaw.occasion);
    if (flaw.check == "bound") {
      const Side& side = sides_[conviction.side];
      study(take_specimen(model_, *conviction.script, side, flaw.move, *flaw.node), side);
    }
  }

  /// Explains one node on the inputs that it had on `side`, a row at a time against all at once.
  void study(const Specimen& specimen, const Side& side) {
    const std::string name = specimen.site.problem.node().name();
    ExplainOptions options = options_;
    options.on_progress = [&](double share, const std::string& step) {
      progress(0.8 + 0.2 * share, step);
    };
    if (replay(specimen.site, side).node.kernel_at(0) != options.forced_kernel) {
      options.forced_kernel.clear();  // It is some other node's.
    }
    const Explanation alone = explain(
        *op_subject(name, specimen.site),
        {sides_[0].setup, Setup(side.setup).set("batch", std::to_string(specimen.rows.size()))},
        options);
    report_.studies_node = true;
    result_.verdict = std::max(result_.verdict, alone.verdict);
    result_.repeated_node = alone.repeated_node;
    for (const size_t index : kSides) {
      result_.sides[index].node = alone.sides[index].node;
      result_.sides[index].whole.odd += alone.sides[index].whole.odd > 0 ? 1 : 0;
    }
    if (alone.first && first_ && first_->node == specimen.rows.front().node) {
      result_.first = alone.first;
      result_.first->location = location_in(*first_);
    }
    if (alone.fault) {
      const ScenarioSpot& spot = specimen.rows.at(alone.fault->node.location.position);
      result_.fault = alone.fault;
      result_.fault->node.location = location_in(spot);
      note_event(alone.fault->sides[0] ? Occasion{} : spot.occasion);
    } else if (alone.first) {
      // The batch alone brings it on, whatever happened to the sequence before.
      note_event(specimen.companies.at(alone.first->location.position));
    } else {
      result_.notes.push_back(fmt::format(
          "Alone, {} is right and the same on both sides: it depends on something besides its "
          "inputs, such as the cache slot, the plan around it or stale memory.",
          name));
    }
    result_.axes = alone.axes;
    result_.sources = alone.sources;
    result_.errors = alone.errors;
    result_.orders = alone.orders;
    result_.reproducer = alone.reproducer;
  }

  Model& model_;
  const ModelCase& asked_;
  const ExplainOptions& options_;
  Scripts scripts_;
  ThreadPool pool_;
  ScenarioRunner runner_;
  const Script& eventful_;
  Both<Side> sides_;
  std::optional<ScenarioSpot> first_;
  std::optional<Conviction> conviction_;
  bool drifts_ = false;
  ScenarioReport report_;
  Explanation result_;
};

}  // namespace

Explanation explain_scenario(const Question& question, Model& model,
                             const ExplainOptions& options) {
  return ScenarioExplainer(question, model, options).run();
}

}  // namespace lockstep
