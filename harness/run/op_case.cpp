#include <algorithm>

#include "engine/base/machine.h"
#include "harness/measure/fingerprint.h"
#include "harness/records/stored.h"
#include "harness/run/cases.h"
#include "harness/run/problem_run.h"
#include "harness/run/truths.h"
#include "harness/support/progress.h"
#include "reference/oracle/differences.h"

namespace lockstep {
namespace {

std::string digest_of_inputs(const Problem& problem, const OpCase& question) {
  Digest digest;
  for (const auto& [name, value] : question.parameters.values) {
    const std::vector<Parameter>& all = question.record->parameters;
    const Parameter& parameter = *std::ranges::find(all, name, &Parameter::name);
    if (!parameter.optional || value != parameter.fallback) {
      digest.add(fmt::format("{}={},", name, value));
    }
  }
  if (question.stored) {
    digest.add(op_parameters(problem.op));
  }
  for (const Operand& operand : problem.operands) {
    digest.add(operand.tensor.type().to_string()).add_values(std::span(operand.tensor.bytes()));
  }
  return short_digest(digest.hex());
}

/// A setup's output, which later ones are compared with.
struct Reference {
  std::string family;
  std::string setup;
  std::vector<float> values;

  Comparison compare_with(const std::vector<float>& others) const {
    return {setup, compare<float>(others, values)};
  }
};

class OpCaseRun {
 public:
  OpCaseRun(const Case& subject, const OpCase& question, const RunContext& context)
      : question_(question),
        problem_(make_problem(subject.name, question, context.seed)),
        width_(output_type(problem_).shape.width()),
        inputs_digest_(digest_of_inputs(problem_, question)),
        pool_(available_cores()),
        truths_(problem_, pool_),
        trials_(subject, context, question.tokens, is_whole(problem_) ? question.tokens : 1) {
    if (question.random_inputs() && !question.stored && trials_.size() > 0) {
      derivative_error_ = oracle::derivative_error(problem_.op, truths_.question({}),
                                                   math::Random(context.seed, "direction"));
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
  void measure(size_t index, Runtime& runtime) {
    Result& result = trials_[index];
    const Stopwatch stopwatch;
    const RunManner manner{
        .layout = question_.layout, .tokens = question_.tokens, .batch = result.setup.batch()};
    const OpRun run = run_problem(problem_, manner, runtime);
    runtime.pool().shuffle(shuffle_seed(result.setup));
    const OpRun again = run_problem(problem_, manner, runtime);

    Digest digest;
    Measurements measured{.seconds = stopwatch.seconds(),
                          .inputs_digest = inputs_digest_,
                          .digest = add_rows(digest, run.values, width_).hex()};
    add_comparisons(result, run.values, measured);
    const Judgement judgement =
        judge(run.values, truths_.given(run.downcast), question_.random_inputs());
    measured.bound = judgement;
    trials_.record(index, std::move(measured), run.kernels);

    const Difference change = compare<float>(again.values, run.values);
    result.check(CheckKind::kGuards, run.trespass.empty() ? again.trespass : run.trespass);
    result.check(
        CheckKind::kRepeat,
        !change.first
            ? ""
            : fmt::format("{} values changed in a second run; value {} is {:.9g}, then {:.9g}",
                          change.differing, change.first->index, change.first->reference,
                          change.first->value));
    result.check(CheckKind::kBound, judgement.holds() ? "" : judgement.complaint());
    if (derivative_error_) {
      result.check(CheckKind::kDerivative, derivative_complaint(*derivative_error_));
    }
  }

  void add_comparisons(const Result& result, const std::vector<float>& values,
                       Measurements& measured) {
    if (references_.empty() || references_.back().family != result.family) {
      references_.push_back({result.family, result.setup.to_string(), values});
      if (references_.size() > 1) {
        measured.gap = references_.front().compare_with(values);
      }
    }
    measured.drift = references_.back().compare_with(values);
    measured.accuracy = {"float64", compare<double>(values, truths_.given({}).result.values)};
  }

  const OpCase& question_;
  Problem problem_;
  int64_t width_;
  std::string inputs_digest_;
  ThreadPool pool_;
  Truths truths_;
  Trials trials_;
  std::optional<double> derivative_error_;
  std::vector<Reference> references_;  ///< One for each family so far.
};

}  // namespace

Outcome run_op_case(const Case& subject, const OpCase& question, const RunContext& context) {
  return OpCaseRun(subject, question, context).run();
}

}  // namespace lockstep
