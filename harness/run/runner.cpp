// All setups go through the input together, a window of chunks at a time. Only a few traces of one
// window are ever held, so memory does not grow with the text.
#include "harness/run/runner.h"

#include <algorithm>

#include <malloc.h>

#include "engine/base/portable.h"
#include "engine/base/strings.h"
#include "harness/check/cache_check.h"
#include "harness/engines/script_graph.h"
#include "harness/run/tally.h"
#include "harness/run/window_checks.h"
#include "reference/oracle/differences.h"

namespace lockstep {
namespace {

using enum Capability;
using Nodes = Watch::Nodes;

/// A small batch reads all the weights for few tokens. This only steers the progress bar.
double relative_cost(const Setup& setup) {
  return 1 + 8 / static_cast<double>(setup.batch());
}

/// Small sessions and traces of many sizes come from the heap, and glibc would keep the holes that
/// they leave resident.
void release_freed_memory() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

bool any_step(const RunStep& /*step*/) {
  return true;
}

/// An op case uses the default options.
ModelCase options_of(const Case& test_case) {
  return test_case.has_model() ? std::get<ModelCase>(test_case.spec) : ModelCase{};
}

class CaseRunner {
 public:
  CaseRunner(const Case& test_case, const RunContext& context, Engines& engines)
      : case_(test_case),
        options_(options_of(test_case)),
        seed_(context.seed),
        pool_(engines.pool()),
        input_(test_case, context.seed, engines, setups_of(test_case)),
        setups_(test_case, input_, context, engines),
        identity_(input_.identify(pool_)),
        checker_(pool_),
        tallies_(setups_.size()) {
    for (const std::string& note : engines.take_notes()) {
      setups_.note(note);
    }
  }

  Outcome run() && {
    // Each setup packs chunks as it would alone, so that its bits do not depend on the others.
    int64_t window_chunks = 1;
    double window_cost = 0;
    std::set<int64_t> batches;
    for (size_t index = 0; index < setups_.size(); ++index) {
      window_chunks =
          std::max(window_chunks, input_.chunks_per_batch(setups_[index].setup.batch()));
      window_cost += relative_cost(setups_[index].setup);
      batches.insert(setups_[index].setup.batch());
    }
    if (batches.size() > 1) {
      input_.expect_shared_batch(*batches.rbegin());
    }
    const int64_t windows = setups_.size() == 0 ? 0 : ceil_div(input_.chunks(), window_chunks);
    const int64_t longest = input_.longest_chunk() / window_chunks;
    // A float64 pass is cheap for an embedding model, and shows which inputs are due for the
    // checks.
    const bool is_screened = windows > 1 && input_.embeds();
    double cost = 0;
    for (window_ = 0; window_ < windows; ++window_) {
      is_always_checked_ = window_ == 0 || window_ == longest;
      start_window(input_.window(window_ * window_chunks, window_chunks),
                   options_.accuracy || is_screened);
      for (size_t index = 0; index < setups_.size(); ++index) {
        if (input_.chunks() > 1) {
          tallies_[index].first_chunk = window_ * window_chunks;
        }
        setups_.attempt(index, cost / (window_cost * static_cast<double>(windows)),
                        [&](const Side& side) { measure(side, tallies_[index]); });
        cost += relative_cost(setups_[index].setup);
        if (case_.has_model()) {
          release_freed_memory();
        }
      }
    }
    for (size_t index = 0; index < setups_.size(); ++index) {
      if (setups_.alive(index)) {
        conclude(index);
      }
    }
    return std::move(setups_).finish();
  }

 private:
  void start_window(Workload workload, bool needs_truth) {
    workload_ = std::move(workload);
    first_.reset();
    family_.reset();
    findings_.clear();
    window_checks_.reset();
    if (workload_.has_logits()) {
      window_checks_ = std::make_unique<WindowChecks>(checker_, workload_, is_always_checked_,
                                                      options_.every_node);
    }
    softmax_->clear();
    const math::Random direction(seed_, "direction");
    if (const std::shared_ptr<const OpInstance>& op = workload_.op) {
      constexpr int64_t kSampleBudget = int64_t{1} << 28;
      const int64_t budget = std::get<OpCase>(case_.spec).is_sampled ? kSampleBudget : kEveryValue;
      const oracle::Request request =
          op_sample_.emplace(*op, op->width(), budget, std::span<const Element>{}, pool_).request();
      op_truth_ = oracle::evaluate(op->op, request).result.values;
      if (op->random_inputs && !std::get<OpCase>(case_.spec).stored) {
        derivative_error_ = oracle::derivative_error(op->op, request, direction);
      }
      return;
    }
    const std::optional<Backward>& backward = options_.backward;
    if (needs_truth && workload_.model->is_readable() && !workload_.is_scenario() &&
        (!backward || backward->steps == 0)) {
      const ScriptGraph graph(*workload_.model, *workload_.script);
      truth_ = graph.run_oracle(pool_);
      if (backward && backward->gradients == GradientsOf::kWeights) {
        derivative_error_ = graph.derivative_error(direction, pool_);
      }
    }
  }

  /// Nodes are checked in the runs that are made anyway if the engine is transparent, and else in a
  /// run of their own.
  void measure(const Side& side, Tally& tally) {
    tally.engine = side.engine->description();
    const bool is_transparent = workload_.op || side.can(kTransparent);
    const Watch watch{is_transparent || tally.shows_layers ? Nodes::kLayers : Nodes::kResults,
                      true};
    RunChecker checks(checker_, side, is_transparent ? plan_for_first_run(side) : CheckPlan{});
    if (op_sample_) {
      checks.share_sample(*op_sample_);
    }
    const std::optional<Workload>& plain = input_.plain();
    const auto sketch = [&](const RunStep& step) {
      if (workload_.has_logits()) {
        tally.add_to_sketch(step);
      }
      return true;
    };
    const RunRequest request{.watch = watch, .on_step = sketch};
    RecordedRun run = plain ? run_scenario(*plain, side, request, checks, tally)
                            : record(workload_, side, checks.attach(request));
    tally.add_summary(run.summary);
    add_findings(checks.findings(), side, tally);
    if (workload_.op && !tally.bound && run.summary.stray_write.empty()) {
      throw Unsupported("engines differ on what its inputs should give");
    }
    if (workload_.op) {
      tally.check(CheckKind::kGuards, run.summary.stray_write);
      tally.op_envelope =
          run.summary.exact || !op_sample_ ? 0 : op_sample_->envelope(run.summary.downcast);
    } else if (is_transparent) {
      tally.add_layer_digests(run.trace, false);
    }

    run_again(side, run, is_transparent ? plan_for_second_run(tally) : CheckPlan{}, tally);
    if (const auto shared = findings_.find(tally.bits());
        is_transparent && shared != findings_.end()) {
      add_findings(shared->second, side, tally);
    }
    if (plain) {
      window_checks_->check_scenario(side, tally, *family_);
      return;
    }
    const auto own =
        std::make_shared<SetupRun>(SetupRun{side, &tally, workload_, std::move(run.trace)});
    if (!is_transparent) {
      watch_in_extra_run(*own, run.summary);
    }
    compare(own);
    if (window_checks_) {
      window_checks_->check_text(*own, *family_,
                                 own == family_ && own != first_ ? first_.get() : nullptr);
    }
  }

  /// A sample costs little more than one evaluation, and so is taken in the run that is measured.
  CheckPlan plan_for_first_run(const Side& side) const {
    if (workload_.op) {
      return {.steps = any_step};
    }
    if (workload_.is_scenario()) {
      return {.steps = options_.every_node ? StepFilter() : spread_steps(),
              .tracks_cache = CacheTracker::applies(workload_, side, options_.every_node)};
    }
    if (options_.every_node || !is_always_checked_) {
      return {};
    }
    if (options_.backward) {
      return {.steps = [](const RunStep& step) { return step.index == 0; }};
    }
    return {typical_tokens(*workload_.script, side.batch())};
  }

  /// Only a finished run tells where a scenario drifts, and whether a setup has new bits. Setups
  /// that agree bit for bit share the findings of one.
  CheckPlan plan_for_second_run(const Tally& tally) const {
    CheckPlan plan{.every_value = options_.every_node};
    if (workload_.op || findings_.contains(tally.bits())) {
      return plan;
    }
    if (workload_.is_scenario() && tally.drift && (options_.repeat || options_.every_node)) {
      plan.tokens = tokens_of(tally.drift->comparator.suspects(), 1);
    }
    if (options_.every_node) {
      plan.steps = workload_.is_scenario() ? spread_steps() : any_step;
    }
    return plan;
  }

  /// With shuffled tasks, and with no tap, whose copies could hide a race.
  void run_again(const Side& side, const RecordedRun& first, const CheckPlan& plan, Tally& tally) {
    if (!options_.repeat && plan.empty()) {
      return;
    }
    RunChecker checks(checker_, side, plan);
    TraceComparator changes;
    changes.against(first.trace);
    const auto on_step = [&](const RunStep& step) {
      changes.add(step.trace);
      return true;
    };
    // The seed follows from the setup, so that a replay has it too.
    const uint64_t shuffle = math::Random(0, side.setup.to_string()).bits() | 1U;
    const RunSummary again = checks.run(
        workload_,
        {.watch = {.values = workload_.op != nullptr}, .shuffle = shuffle, .on_step = on_step});
    if (again.digests != first.summary.digests) {
      tally.check(CheckKind::kRepeat, "a second run gave other bits" + first_change(changes));
    } else if (options_.repeat) {
      tally.check(CheckKind::kRepeat, "");
    }
    if (!again.stray_write.empty()) {
      tally.check(CheckKind::kGuards, again.stray_write);
    }
    if (!plan.empty()) {
      findings_[tally.bits()] = checks.findings();
    }
  }

  static std::string first_change(const TraceComparator& changes) {
    const std::optional<NodeDifference> node = changes.first();
    const Difference values = node ? node->meter.result() : Difference{};
    return values.first ? fmt::format(": {} values changed; value {} is {:.9g}, then {:.9g}",
                                      values.differing, values.first->index,
                                      values.first->reference, values.first->value)
                        : "";
  }

  /// Watching may change what an engine computes. So a window that is always checked runs once
  /// more, watched, and the layers count only if that changed nothing in the first.
  void watch_in_extra_run(SetupRun& run, const RunSummary& plain) {
    const Side& side = run.side;
    if (!is_always_checked_ || !(side.can(kNodes) || side.can(kOperands))) {
      return;
    }
    RunChecker checks(checker_, side,
                      {typical_tokens(*workload_.script, side.batch()), {}, options_.every_node});
    RecordedRun watched = record(workload_, side, checks.attach({.watch = {Nodes::kLayers, true}}));
    add_findings(checks.findings(), side, *run.tally);
    run.tokens = std::move(checks).take_tokens();
    const bool is_same = watched.summary.digests == plain.digests;
    run.tally->shows_layers = is_same && (window_ == 0 || run.tally->shows_layers);
    if (run.tally->shows_layers) {
      run.trace = std::move(watched.trace);
      return;
    }
    run.watched = std::move(watched.trace);
    if (lockstep::run(workload_, side, {}).digests != plain.digests) {
      run.tally->check(CheckKind::kRepeat, "a second run gave other bits");
    } else {
      setups_.note(fmt::format(
          "{} gives other bits when its nodes are watched, so its drift is of the logits alone.",
          side.setup.family()));
    }
  }

  void add_findings(const RunFindings& findings, const Side& side, Tally& tally) {
    tally.add_findings(findings, workload_);
    if (!findings.unfitting_op.empty()) {
      setups_.note(
          fmt::format("On {}, some nodes of {} were not checked: {}. `explain` counts them.",
                      side.setup.family(), findings.unfitting_op, kNoClassFits));
    }
  }

  /// A scenario may be long, so it is compared as it plays, and gives no trace.
  RecordedRun run_scenario(const Workload& plain, const Side& side, RunRequest request,
                           RunChecker& checks, Tally& tally) {
    if (!is_of_running_family(side)) {
      const Side alone = side.with_batch(1);
      start_family(std::make_shared<SetupRun>(
          SetupRun{alone, &tally, plain, record(plain, alone, {request.watch}).trace}));
      window_checks_->check_plain_run(*family_, family_ != first_ ? first_.get() : nullptr);
    }
    TraceComparator& drift = comparator(tally.drift, *family_);
    std::string departure;
    double checked_drift = 0;
    request.on_step = [&, next = std::move(request.on_step)](const RunStep& step) {
      if (drift.add(step.trace) && departure.empty()) {
        const TraceRow token = drift.earliest().value_or(NodeDifference{}).tokens[1];
        departure = fmt::format("position {} of request {}; {}", token.position, token.sequence,
                                step.event_of(token).words);
      }
      tally.count_not_finite(step.trace);
      if (side.can(kTransparent)) {
        tally.add_layer_digests(step.trace, true);
        // There may be no second run, so a sample is taken wherever the drift has doubled.
        if (!options_.every_node && drift.peak() > 2 * checked_drift) {
          checked_drift = drift.peak();
          checks.check_after(step);
        }
      }
      return next(step);
    };
    const RunSummary summary = checks.run(workload_, std::move(request));
    tally.scenario = scenario_figures(workload_.script->scenario, summary);
    if (summary.exact) {
      const Difference logits = tally.drift ? tally.drift->result(true).difference : Difference{};
      tally.check(
          CheckKind::kPlain,
          departure.empty()
              ? ""
              : fmt::format("{} of {} logits differ from the plain run's, from {}",
                            with_commas(logits.differing), with_commas(logits.values), departure));
    }
    return {.summary = summary};
  }

  TraceComparator& comparator(std::optional<Drift>& drift, const std::string& against,
                              const Trace& reference, const Tally* other = nullptr) {
    if (!drift) {
      drift = {against, TraceComparator(&pool_, TraceComparator::Alignment::kByKey, softmax_)};
    }
    drift->against = against;
    drift->other = other;
    return drift->comparator.against(reference);
  }

  TraceComparator& comparator(std::optional<Drift>& drift, const SetupRun& other) {
    return comparator(drift, other.side.setup.to_string(), other.trace, other.tally);
  }

  bool is_of_running_family(const Side& side) const {
    return family_ && family_->side.setup.family() == side.setup.family();
  }

  /// Keeps a family's reference, and compares it with the first family's, which gives the gap.
  void start_family(const std::shared_ptr<SetupRun>& reference) {
    family_.reset();
    if (first_) {
      TraceComparator& gap = comparator(reference->tally->gap, *first_);
      gap.add(reference->trace);
      gap.expect_one_vocabulary<std::runtime_error>();
    }
    family_ = reference;
    first_ = first_ ? first_ : family_;
  }

  /// The values of an op that writes to a cache are all of that cache.
  void measure_op(const std::vector<float>& values, Tally& tally) const {
    const OpInstance& op = *workload_.op;
    const bool is_sample = op_sample_ && values.size() != op_truth_.size();
    tally.op_accuracy = lockstep::compare<double>(
        is_sample
            ? op_sample_->take(Tensor::from_floats({DType::kF32, {op.rows(), op.width()}}, values))
            : values,
        op_truth_);
    if (!tally.engine.capabilities.contains(kGraph)) {
      tally.first_row =
          short_digest(Digest().add_values(std::span(values).first(op.width())).hex());
    }
  }

  void compare(const std::shared_ptr<SetupRun>& own) {
    if (!is_of_running_family(own->side)) {
      start_family(own);
    }
    Tally& tally = *own->tally;
    const Trace* trace = &own->trace;
    TraceComparator& drift = comparator(tally.drift, *family_);
    drift.add(*trace);
    drift.expect_one_vocabulary<std::runtime_error>();
    if (workload_.op) {
      measure_op(trace->nodes.front().values, tally);
      return;
    }
    if (truth_) {
      TraceComparator& accuracy = comparator(tally.accuracy, "float64", *truth_);
      accuracy.add(*trace);
      accuracy.expect_one_vocabulary<std::runtime_error>();
    }
    tally.count_not_finite(*trace);
    if (const TracedNode* logits = trace->logits(); input_.has_perplexity()) {
      const std::vector<int64_t> rows = index_range(0, std::ssize(trace->outputs));
      softmax_->prepare(*logits, rows, pool_);
      for (const int64_t row : rows) {
        if (const TraceRow& output = trace->outputs[row]; output.target >= 0) {
          tally.perplexity.add(
              softmax_->of(*logits, row).partition - logits->row(row)[output.target],
              input_.scored_in(tally.first_chunk.value_or(0) + output.sequence));
        }
      }
    }
  }

  Measurements measurements_of(const Tally& tally) const {
    const auto result = [&](const std::optional<Drift>& drift) {
      std::optional<Comparison> comparison =
          drift ? std::optional(drift->result(case_.has_model())) : std::nullopt;
      if (comparison && (comparison->effect || comparison->cosine) && drift->other != nullptr) {
        comparison->verdict = tally.verdict_on(*drift);
      }
      return comparison;
    };
    Measurements measured{.guarantee = tally.exact ? Guarantee::kExact : Guarantee::kBounded,
                          .kernels = {tally.kernels.begin(), tally.kernels.end()},
                          .seconds = tally.seconds,
                          .inputs_digest = identity_.digest,
                          .digest = tally.results.hex(),
                          .drift = result(tally.drift).value_or(Comparison{}),
                          .gap = result(tally.gap),
                          .accuracy = options_.accuracy ? result(tally.accuracy) : std::nullopt,
                          .bound = tally.bound,
                          .input = identity_.model,
                          .scenario = tally.scenario,
                          .failed_chunk = tally.failed_chunk,
                          .first_row = tally.first_row};
    if (tally.op_accuracy) {
      measured.accuracy = {"float64", *tally.op_accuracy};
    }
    if (!tally.layers.empty() || tally.scenario) {
      std::vector<std::string>& digests = measured.layer_digests.emplace();
      for (const auto& [layer, digest] : tally.layers) {
        digests.push_back(short_digest(digest.hex()));
      }
    }
    if (const Perplexity& perplexity = tally.perplexity; input_.has_perplexity()) {
      measured.perplexity = {perplexity.value(), perplexity.standard_error(),
                             perplexity.predictions()};
      for (const Perplexity::Chunk& chunk : perplexity.chunks()) {
        measured.perplexity->chunks.push_back({chunk.alone, chunk.running});
      }
    }
    if (const std::optional<Backward>& backward = options_.backward) {
      measured.gradients = {gradients_names()[static_cast<size_t>(backward->gradients)],
                            tally.losses, derivative_error_};
    }
    if (case_.has_model()) {
      add_rounding_figures(tally, *workload_.model, measured);
    } else if (!tally.exact) {
      measured.envelope = tally.op_envelope;
    }
    return measured;
  }

  void conclude(size_t index) {
    Tally& tally = tallies_[index];
    if (case_.has_model()) {
      tally.check(
          CheckKind::kFinite,
          tally.not_finite == 0
              ? ""
              : fmt::format("{} {} are not finite", tally.not_finite,
                            options_.backward || workload_.model->embeds() ? "values" : "logits"));
    }
    if (derivative_error_) {
      tally.check(CheckKind::kDerivative, derivative_failure(*derivative_error_));
    }
    if (const std::vector<double>& losses = tally.losses; losses.size() > 1) {
      tally.check(CheckKind::kDescent, losses.back() < losses.front()
                                           ? ""
                                           : fmt::format("the loss went from {:.6g} to {:.6g}",
                                                         losses.front(), losses.back()));
    }
    setups_.record(index, measurements_of(tally), tally.engine);
    // The first that fails gives the result its reason, so causes go before their effects.
    using enum CheckKind;
    for (const CheckKind kind : {kGuards, kState, kHit, kShift, kRepeat, kBound, kFinite, kLayer,
                                 kEnvelope, kCeiling, kDerivative, kDescent, kPlain}) {
      if (tally.checks.contains(kind)) {
        setups_[index].check(kind, tally.checks.at(kind));
      }
    }
  }

  const Case& case_;
  ModelCase options_;
  int64_t seed_;
  ThreadPool& pool_;
  CaseInput input_;
  CaseSetups setups_;
  CaseInput::Identity identity_;
  Checker checker_;
  std::vector<Tally> tallies_;
  std::optional<double> derivative_error_;

  // Of the current window.
  int64_t window_ = 0;
  bool is_always_checked_ = true;  ///< It is the first, or has the longest chunk.
  Workload workload_;
  std::optional<Trace> truth_;
  std::optional<OracleSample> op_sample_;
  std::vector<double> op_truth_;
  std::unique_ptr<WindowChecks> window_checks_;
  /// What setups are compared with: the run of a family's smallest batch, or its plain run.
  std::shared_ptr<SetupRun> first_;
  std::shared_ptr<SetupRun> family_;             ///< That is running.
  std::map<std::string, RunFindings> findings_;  ///< By the bits of the setups that share them.
  std::shared_ptr<SoftmaxCache> softmax_ = std::make_shared<SoftmaxCache>();
};

}  // namespace

Outcome run_case(const Case& test_case, const RunContext& context, Engines& engines) {
  engines.stop();  // It may have the model of the case before.
  return CaseRunner(test_case, context, engines).run();
}

}  // namespace lockstep
