// Each family plays the plain scripts once, and each of its setups the eventful one.
#include <algorithm>

#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "harness/outside/cache_check.h"
#include "harness/outside/ruling.h"
#include "harness/run/cases.h"
#include "harness/run/model_input.h"
#include "harness/scenarios/outside_runner.h"
#include "harness/scenarios/runner.h"

namespace lockstep {
namespace {

struct Reference {
  PlainRun plain;
  std::string family;
  std::string setup;
};

std::string complaint_of(const std::string& check,
                         std::initializer_list<const std::optional<Flaw>*> flaws) {
  for (const std::optional<Flaw>* flaw : flaws) {
    if (*flaw && (*flaw)->check == check) {
      return fmt::format("{} ({})", (*flaw)->complaint, (*flaw)->occasion.words);
    }
  }
  return "";
}

/// What an exact setup must not have.
std::string departure(const Performance& performance, const Comparison& drift) {
  const std::vector<Difference> layers = drift.effect.value_or(ModelEffect{}).by_layer;
  const bool layers_differ =
      std::ranges::any_of(layers, [](const Difference& layer) { return layer.differing > 0; });
  if (drift.difference.differing == 0 && !layers_differ) {
    return "";
  }
  return fmt::format("{} of {} logits differ from the plain run's{}{}",
                     with_commas(drift.difference.differing), with_commas(drift.difference.values),
                     performance.first_drift.empty() ? ", but a layer does" : ", from ",
                     performance.first_drift);
}

class ScenarioCaseRun {
 public:
  ScenarioCaseRun(const Case& subject, const ModelCase& question, const RunContext& context)
      : question_(question),
        model_(question, outside_setups(subject), context.timeout),
        scripts_(write_scripts(model_.lexicon(), std::get<Scenario>(question.input),
                               math::Random(context.seed, subject.name))),
        script_(scripts_.eventful),
        trials_(subject, context, script_.widest(), 1, &model_.engines()),
        pool_(available_cores()),
        input_(describe_input(subject, model_, script_.tokens(), scripts_.digest(), pool_)) {}

  Outcome run() && {
    for (size_t index = 0; index < trials_.size(); ++index) {
      const double share = static_cast<double>(index) / static_cast<double>(trials_.size());
      if (trials_[index].setup.is_outside()) {
        trials_.attempt_outside(index, share, [&] { measure_outside(index); });
      } else {
        trials_.attempt(index, share, [&](Runtime& runtime) { measure(index, runtime); });
      }
    }
    return std::move(trials_).finish();
  }

 private:
  ScenarioRunner& runner() {
    return runner_ ? *runner_ : runner_.emplace(model_.ours(), question_, scripts_, pool_);
  }

  /// Makes the reference of a family that starts here, and gives its gap.
  std::optional<Comparison> start_family(const Result& result,
                                         const std::function<PlainRun()>& record) {
    if (!references_.empty() && references_.back().family == result.family) {
      return std::nullopt;
    }
    references_.resize(min64(std::ssize(references_), 1));
    references_.push_back(
        {record(), result.family, Setup(result.setup).set("batch", "1").to_string()});
    const PlainRun& ours = references_.back().plain;
    const PlainRun& theirs = references_.front().plain;
    // The logits of two different completions say nothing of each other.
    if (references_.size() == 1 || ours.completion != theirs.completion) {
      return std::nullopt;
    }
    ModelMeter gap;
    gap.add(ours.recording, theirs.recording, pool_);
    return gap.result(references_.front().setup);
  }

  /// The second run, with shuffled tasks. Setups that agree bit for bit share one judgement.
  Review review(const Setup& setup, Runtime& runtime, const Performance& performance) {
    const std::string bits = performance.digest + join(performance.layer_digests);
    const bool judges = question_.every_node && !judged_.contains(bits);
    Review second{performance.digest, performance.sample};
    if (judges || question_.repeat) {
      runtime.pool().shuffle(shuffle_seed(setup));
      const Review played =
          runner().review(script_, runtime, setup.batch(),
                          judges ? spread_and(performance.suspects) : nullptr, true);
      second.digest = played.digest;
      if (judges) {
        judged_[bits] = played.rulings;
      }
    }
    second.rulings = question_.every_node ? judged_.at(bits) : second.rulings;
    return second;
  }

  void measure(size_t index, Runtime& runtime) {
    Result& result = trials_[index];
    const std::optional<Comparison> gap =
        start_family(result, [&] { return runner().record_plain(runtime); });
    const Performance performance =
        runner().perform(script_, runtime, result.setup.batch(), references_.back().plain);
    const Review second = review(result.setup, runtime, performance);
    record(index, performance, gap, second.rulings.judgement);
    add_checks(performance, second, result);
    check_values(performance, result);
  }

  /// The token that drifted most is judged, and what it saw of the cache is compared.
  void measure_outside(size_t index) {
    Result& result = trials_[index];
    Engine& engine = model_.engine(result.setup);
    const int64_t batch = result.setup.batch();
    const std::optional<Comparison> gap =
        start_family(result, [&] { return record_plain(engine, scripts_, pool_); });
    const PlainRun& plain = references_.back().plain;
    Performance performance = perform(engine, script_, batch, plain, pool_);
    performance.figures.kind = std::get<Scenario>(question_.input).name();
    const bool repeats = !question_.repeat ||
                         perform(engine, script_, batch, plain, pool_).digest == performance.digest;
    const Moment suspect = performance.furthest.value_or(Moment{});
    const Moment alone = plain_moment(scripts_, suspect.token);
    const Operands seen = capture(engine, {&script_, 1}, batch, {&suspect, 1}, pool_).front();
    const Operands expected = capture(engine, scripts_.plain, 1, {&alone, 1}, pool_).front();
    const Bench bench{model_.weights_of(engine.description()), &pool_, question_.every_node};
    const std::vector<Ruling> rulings = rule_on(seen, bench, &expected);
    const std::optional<Judgement> judgement = worst_of(rulings);
    trials_.note(doubt_about(rulings, result.family));

    record(index, performance, gap, judgement);
    if (shows_cache(seen) && shows_cache(expected)) {
      const std::optional<CacheComplaint> complaint = compare_caches(expected, seen);
      result.check(CheckKind::kState, complaint
                                          ? fmt::format("{}: {} ({})", complaint->node,
                                                        complaint->words, suspect.occasion.words)
                                          : "");
    }
    if (question_.repeat) {
      result.check(CheckKind::kRepeat, repeats ? "" : "a second run gave other bits");
    }
    if (judgement) {
      result.check(CheckKind::kBound, judgement->holds() ? "" : judgement->complaint());
    }
    check_values(performance, result);
  }

  void record(size_t index, const Performance& performance, const std::optional<Comparison>& gap,
              const std::optional<Judgement>& judgement) {
    trials_.record(index,
                   {.seconds = performance.seconds,
                    .inputs_digest = inputs_digest(input_, "scenario"),
                    .digest = performance.digest,
                    .layer_digests = performance.layer_digests,
                    .drift = performance.drift.result(references_.back().setup),
                    .gap = gap,
                    .bound = judgement,
                    .input = input_,
                    .scenario = performance.figures},
                   performance.kernels);
  }

  static void check_values(const Performance& performance, Result& result) {
    result.check(CheckKind::kFinite,
                 performance.not_finite == 0
                     ? ""
                     : fmt::format("{} logits are not finite", performance.not_finite));
    if (result.measured && result.measured->exact()) {
      result.check(CheckKind::kPlain, departure(performance, result.measured->drift));
    }
  }

  void add_checks(const Performance& performance, const Review& second, Result& result) const {
    const auto check = [&](CheckKind name, bool was_made) {
      const std::string complaint =
          complaint_of(std::string(name_of(name)), {&performance.cache_flaw, &second.rulings.flaw});
      if (was_made || !complaint.empty()) {
        result.check(name, complaint);
      }
    };
    // The audit stops at its first flaw, after which its other checks prove nothing.
    const bool audited = performance.audited && !performance.cache_flaw;
    check(CheckKind::kState, audited);
    check(CheckKind::kHit, audited && script_.has(Action::Kind::kReuse));
    check(CheckKind::kShift, audited && script_.has(Action::Kind::kShift));
    if (second.digest != performance.digest) {
      result.check(CheckKind::kRepeat, "a second run gave other bits");
    } else {
      check(CheckKind::kRepeat, question_.repeat);
    }
    check(CheckKind::kBound, !second.rulings.flaw);
  }

  const ModelCase& question_;
  SharedModel model_;
  Scripts scripts_;
  const Script& script_;
  Trials trials_;
  ThreadPool pool_;
  std::optional<ScenarioRunner> runner_;  ///< For our own engine.
  ModelInput input_;
  std::vector<Reference> references_;      ///< The first family's, and the current one's.
  std::map<std::string, Rulings> judged_;  ///< By digests.
};

}  // namespace

Outcome run_scenario_case(const Case& subject, const ModelCase& question,
                          const RunContext& context) {
  return ScenarioCaseRun(subject, question, context).run();
}

}  // namespace lockstep
