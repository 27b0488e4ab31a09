#include "engine/base/machine.h"
#include "harness/run/cases.h"
#include "harness/run/gradient_recorder.h"
#include "harness/run/model_input.h"
#include "harness/support/hub.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

/// A setup's recording, which later ones are compared with.
struct Reference {
  std::string family;
  std::string setup;
  GradientRecording recording;
};

class GradientCaseRun {
 public:
  GradientCaseRun(const Case& subject, const ModelCase& question, const RunContext& context)
      : question_(question),
        backward_(question.backward.value_or(Backward{})),
        model_(open_or_download(question.model, question.type), question.kv_type),
        workload_(lexicon_of(model_), question, math::Random(context.seed, subject.name)),
        work_(model_, workload_, backward_.gradients),
        trials_(subject, context, work_.tokens(), work_.grain()),
        oracle_weights_(model_),
        pool_(available_cores()),
        input_(
            describe_input(subject, model_, workload_.tokens(), workload_.tokens_digest(), pool_)) {
    if (question.accuracy && backward_.steps == 0 && trials_.size() > 0) {
      truth_ = record_true_gradients(model_, work_, pool_);
      if (backward_.gradients == GradientsOf::kWeights) {
        derivative_error_ =
            derivative_error(model_, work_, math::Random(context.seed, "direction"), pool_);
      }
    }
  }

  Outcome run() && {
    for (size_t index = 0; index < trials_.size(); ++index) {
      const double share = static_cast<double>(index) / static_cast<double>(trials_.size());
      trials_.attempt(index, share, [&](Runtime& runtime) { measure(index, runtime); });
    }
    return std::move(trials_).finish();
  }

 private:
  /// What a setup's nodes came to at the start, run one at a time.
  struct NodeReview {
    Judgement judgement;
    bool same_bits = true;
  };

  void measure(size_t index, Runtime& runtime) {
    Result& result = trials_[index];
    const int64_t batch = result.setup.batch();
    const Stopwatch stopwatch;
    GradientRecording recording = record_gradients(work_, runtime, batch, nullptr);
    const std::string start = recording.digest();
    descend(runtime, recording);
    Measurements measured = describe(recording);
    measured.seconds = stopwatch.seconds();
    const NodeReview& nodes = review(start, runtime, batch);
    measured.bound = nodes.judgement;

    bool repeats = true;
    if (question_.repeat) {
      runtime.pool().shuffle(shuffle_seed(result.setup));
      GradientRecording again = record_gradients(work_, runtime, batch, nullptr);
      descend(runtime, again);
      repeats = again.digest() == measured.digest;
    }
    add_comparisons(result, recording, measured);
    trials_.record(index, std::move(measured), recording.kernels);

    if (!repeats || !nodes.same_bits) {
      result.check(CheckKind::kRepeat, repeats ? "run a node at a time, it gave other bits"
                                               : "a second run gave other bits");
    } else if (question_.repeat) {
      result.check(CheckKind::kRepeat, "");
    }
    result.check(CheckKind::kBound, nodes.judgement.holds() ? "" : nodes.judgement.complaint());
    check_values(recording, result);
  }

  void descend(Runtime& runtime, GradientRecording& recording) const {
    if (backward_.steps > 0) {
      record_descent(model_, work_, backward_, runtime, recording);
    }
  }

  /// Setups whose gradients agree bit for bit share one.
  const NodeReview& review(const std::string& digest, Runtime& runtime, int64_t batch) {
    if (!reviews_.contains(digest)) {
      NodeJudge judge(work_.graph().graph(), oracle_weights_, pool_, question_.every_node);
      const bool same_bits = record_gradients(work_, runtime, batch, &judge).digest() == digest;
      reviews_[digest] = {judge.judgement(), same_bits};
    }
    return reviews_.at(digest);
  }

  Measurements describe(const GradientRecording& recording) const {
    const std::string of = gradients_names()[static_cast<size_t>(backward_.gradients)];
    const std::string asked =
        fmt::format("{},{},{},{}", workload_.arrangement_digest(), of, backward_.steps,
                    backward_.steps > 0 ? backward_.learning_rate : 0);
    return {.inputs_digest = inputs_digest(input_, asked),
            .digest = recording.digest(),
            .layer_digests = recording.layer_digests(),
            .input = input_,
            .gradients = GradientFigures{of, recording.losses, derivative_error_}};
  }

  void add_comparisons(const Result& result, const GradientRecording& recording,
                       Measurements& measured) {
    if (!family_ || family_->family != result.family) {
      family_ = std::make_shared<Reference>(
          Reference{result.family, result.setup.to_string(), recording});
      if (first_) {
        measured.gap = recording.compare_with(first_->recording, first_->setup);
      } else {
        first_ = family_;
      }
    }
    measured.drift = recording.compare_with(family_->recording, family_->setup);
    if (truth_) {
      measured.accuracy = recording.compare_with(*truth_, "float64");
    }
  }

  void check_values(const GradientRecording& recording, Result& result) const {
    const int64_t bad = recording.not_finite();
    result.check(CheckKind::kFinite, bad == 0 ? "" : fmt::format("{} values are not finite", bad));
    if (derivative_error_) {
      result.check(CheckKind::kDerivative, derivative_complaint(*derivative_error_));
    }
    if (const std::vector<double>& losses = recording.losses; backward_.steps > 0) {
      result.check(CheckKind::kDescent, losses.back() < losses.front()
                                            ? ""
                                            : fmt::format("the loss went from {:.6g} to {:.6g}",
                                                          losses.front(), losses.back()));
    }
  }

  const ModelCase& question_;
  Backward backward_;
  Model model_;
  Workload workload_;
  GradientWork work_;
  Trials trials_;
  OracleWeights oracle_weights_;
  ThreadPool pool_;  ///< For the oracle.
  ModelInput input_;
  std::optional<GradientRecording> truth_;
  std::optional<double> derivative_error_;
  std::map<std::string, NodeReview> reviews_;  ///< By digest.
  std::shared_ptr<const Reference> first_;
  std::shared_ptr<const Reference> family_;  ///< That is running.
};

}  // namespace

Outcome run_gradient_case(const Case& subject, const ModelCase& question,
                          const RunContext& context) {
  return GradientCaseRun(subject, question, context).run();
}

}  // namespace lockstep
