// Each family plays the plain scripts once, and each of its setups the eventful one.
#include <algorithm>

#include "engine/base/strings.h"
#include "harness/run/cases.h"
#include "harness/run/model_input.h"
#include "harness/scenarios/runner.h"
#include "harness/support/heartbeat.h"
#include "harness/support/hub.h"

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
        model_(open_or_download(question.model, question.type), question.kv_type),
        runner_(model_, question, math::Random(context.seed, subject.name)),
        script_(runner_.scripts().eventful),
        trials_(subject, context, script_.widest()),
        input_(describe_input(subject, model_, script_.tokens(), runner_.scripts().digest(),
                              runner_.pool())) {
    model_.weights().on_progress([](int64_t /*done*/, int64_t /*total*/) { heartbeat(); });
  }

  Outcome run() && {
    for (size_t index = 0; index < trials_.size(); ++index) {
      trials_.attempt(index, static_cast<double>(index) / static_cast<double>(trials_.size()),
                      [&](Runtime& runtime) { measure(index, runtime); });
    }
    return std::move(trials_).finish();
  }

 private:
  /// Makes the reference of a family that starts here, and gives its gap.
  std::optional<Comparison> start_family(const Result& result, Runtime& runtime) {
    if (!references_.empty() && references_.back().family == result.family) {
      return std::nullopt;
    }
    references_.resize(smaller(std::ssize(references_), 1));
    references_.push_back({runner_.record_plain(runtime), result.family,
                           Setup(result.setup).set("batch", "1").to_string()});
    const PlainRun& ours = references_.back().plain;
    const PlainRun& theirs = references_.front().plain;
    // The logits of two different completions say nothing of each other.
    if (references_.size() == 1 || ours.completion != theirs.completion) {
      return std::nullopt;
    }
    ModelMeter gap;
    gap.add(ours.recording, theirs.recording, runner_.pool());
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
          runner_.review(script_, runtime, setup.batch(),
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
    const std::optional<Comparison> gap = start_family(result, runtime);
    const Reference& reference = references_.back();
    const Performance performance =
        runner_.perform(script_, runtime, result.setup.batch(), reference.plain);
    const Review second = review(result.setup, runtime, performance);
    const Comparison drift = performance.drift.result(reference.setup);
    trials_.record(index,
                   {.seconds = performance.seconds,
                    .inputs_digest = inputs_digest(input_, "scenario"),
                    .digest = performance.digest,
                    .layer_digests = performance.layer_digests,
                    .drift = drift,
                    .gap = gap,
                    .bound = second.rulings.judgement,
                    .input = input_,
                    .scenario = performance.figures},
                   performance.kernels);
    add_checks(performance, second, result);
    if (result.measured && result.measured->exact()) {
      result.check("plain", departure(performance, drift));
    }
  }

  void add_checks(const Performance& performance, const Review& second, Result& result) const {
    const auto check = [&](const std::string& name, bool was_made) {
      const std::string complaint =
          complaint_of(name, {&performance.cache_flaw, &second.rulings.flaw});
      if (was_made || !complaint.empty()) {
        result.check(name, complaint);
      }
    };
    // The audit stops at its first flaw, after which its other checks prove nothing.
    const bool audited = performance.audited && !performance.cache_flaw;
    check("state", audited);
    check("hit", audited && script_.has(Action::Kind::kReuse));
    check("shift", audited && script_.has(Action::Kind::kShift));
    if (second.digest != performance.digest) {
      result.check("repeat", "a second run gave other bits");
    } else {
      check("repeat", question_.repeat);
    }
    check("bound", !second.rulings.flaw);
    result.check("finite", performance.not_finite == 0
                               ? ""
                               : fmt::format("{} logits are not finite", performance.not_finite));
  }

  const ModelCase& question_;
  Model model_;
  ScenarioRunner runner_;
  const Script& script_;
  Trials trials_;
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
