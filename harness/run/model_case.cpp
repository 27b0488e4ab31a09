// All setups go through the text together, a window of chunks at a time. Only a few recordings of
// one window are ever held, so memory does not grow with the text.
#include <algorithm>
#include <cmath>

#include <malloc.h>

#include "engine/base/machine.h"
#include "harness/measure/fingerprint.h"
#include "harness/outside/ruling.h"
#include "harness/run/cases.h"
#include "harness/run/model_input.h"
#include "harness/run/outside_recorder.h"
#include "harness/support/progress.h"

namespace lockstep {
namespace {

/// What one setup has gathered over the windows so far.
struct Tally {
  Digest logits;
  std::vector<Digest> layers;
  KernelSet kernels;
  double seconds = 0;
  ModelMeter drift;
  std::string drift_against;
  std::optional<ModelMeter> gap;
  std::string gap_against;
  ModelMeter accuracy;
  Perplexity perplexity;
  Judgement judgement;
  int64_t not_finite = 0;
  bool repeats = true;
  bool same_node_by_node = true;
  bool watched = false;  ///< Of an outside engine: whether it shows layers without a change.
};

struct Reference {
  Recording recording;
  const Result* result = nullptr;  ///< Null until a setup has run in this window.
};

/// A small batch reads all the weights for few tokens; this only steers the progress bar.
double cost_of(const Setup& setup) {
  return 1 + 8 / static_cast<double>(setup.batch());
}

/// Small sessions and recordings of many sizes come from the heap, and glibc would keep the holes
/// that they leave resident.
void release_freed_memory() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

std::string fingerprint(const Recording& recording) {
  Digest digest;
  for (const std::vector<float>& layer : recording.layers) {
    add_rows(digest, layer, layer.size());
  }
  return add_rows(digest, recording.logits, recording.row(0).size()).hex();
}

bool same_logits(const Recording& one, const Recording& other) {
  return compare<float>(one.logits, other.logits).differing == 0;
}

PerplexityFigures figures_of(const Perplexity& perplexity) {
  PerplexityFigures figures{perplexity.value(), perplexity.standard_error(),
                            perplexity.predictions()};
  for (const Perplexity::Chunk& chunk : perplexity.chunks()) {
    figures.chunks.push_back({chunk.alone, chunk.running});
  }
  return figures;
}

class ModelCaseRun {
 public:
  ModelCaseRun(const Case& subject, const ModelCase& question, const RunContext& context)
      : question_(question),
        model_(question, outside_setups(subject), context.timeout),
        workload_(model_.lexicon(), question, math::Random(context.seed, subject.name)),
        trials_(subject, context, workload_.tokens(), 1, &model_.engines()),
        tallies_(trials_.size()),
        pool_(available_cores()),
        input_(
            describe_input(subject, model_, workload_.tokens(), workload_.tokens_digest(), pool_)) {
    if (model_.is_ours()) {
      oracle_weights_ = std::make_unique<OracleWeights>(model_.ours());
    }
  }

  Outcome run() && {
    // Each setup packs chunks as it would alone, so that its bits do not depend on the others.
    int64_t window_units = 1;
    double window_cost = 0;
    for (size_t index = 0; index < trials_.size(); ++index) {
      const int64_t units = workload_.units_per_batch(trials_[index].setup.batch());
      window_units = max64(window_units, units);
      window_cost += cost_of(trials_[index].setup);
    }
    const int64_t windows = trials_.size() == 0 ? 0 : ceil_div(workload_.units(), window_units);
    double cost = 0;
    for (int64_t first = 0; first < windows * window_units; first += window_units) {
      const Window window{workload_, first, min64(window_units, workload_.units() - first)};
      start_window(window);
      for (size_t index = 0; index < trials_.size(); ++index) {
        const double share = cost / (window_cost * static_cast<double>(windows));
        if (trials_[index].setup.is_outside()) {
          trials_.attempt_outside(index, share, [&] { measure_outside(index, window); });
        } else {
          trials_.attempt(index, share, [&](Runtime& runtime) { measure(index, window, runtime); });
        }
        release_freed_memory();
        cost += cost_of(trials_[index].setup);
      }
    }
    for (size_t index = 0; index < trials_.size(); ++index) {
      if (trials_.alive(index)) {
        conclude(index);
      }
    }
    return std::move(trials_).finish();
  }

 private:
  bool has_truth() const { return question_.accuracy && model_.is_ours(); }

  void start_window(const Window& window) {
    first_.result = nullptr;
    family_.result = nullptr;
    judged_.clear();
    if (has_truth()) {
      record_oracle(model_.ours(), window, pool_, truth_);
      truth_.analyse(pool_);
    }
  }

  void measure(size_t index, const Window& window, Runtime& runtime) {
    const Result& result = trials_[index];
    Tally& tally = tallies_[index];
    const int64_t batch = result.setup.batch();
    // A sample costs one more evaluation. Judging every node gets a run of its own.
    const Graph& graph = model_.ours().graph();
    NodeJudge sampler(graph, *oracle_weights_, pool_, false);
    const bool samples = !question_.every_node && window.first == 0;
    const Stopwatch stopwatch;
    record_engine(model_.ours(), runtime, batch, window, samples ? &sampler : nullptr, current_,
                  tally.kernels);
    tally.seconds += stopwatch.seconds();
    tally.judgement.keep_worse(sampler.judgement());
    tally.same_node_by_node = tally.same_node_by_node && !sampler.saw_other_bits();
    if (question_.every_node) {
      judge_every_node(result.setup, window, runtime, tally);
    }
    if (question_.repeat) {
      repeat(result.setup, window, runtime, tally);
    }
    absorb(tally);
    compare(result, tally);
  }

  /// Watching may change what another engine computes. So the first window runs both ways, and
  /// the others are watched only if that changed nothing.
  void measure_outside(size_t index, const Window& window) {
    const Result& result = trials_[index];
    Tally& tally = tallies_[index];
    Engine& engine = model_.engine(result.setup);
    const int64_t batch = result.setup.batch();
    const Stopwatch stopwatch;
    record_outside(engine, batch, window, tally.watched, false, current_);
    tally.seconds += stopwatch.seconds();
    if (question_.repeat) {
      record_outside(engine, batch, window, false, false, second_);
      tally.repeats = tally.repeats && same_logits(second_, current_);
    }
    if (window.first == 0 && (engine.has("nodes") || engine.has("operands"))) {
      const Bench bench{model_.weights_of(engine.description()), &pool_, question_.every_node};
      for (const Operands& operands : record_outside(engine, batch, window, true, true, second_)) {
        const std::vector<Ruling> rulings = rule_on(operands, bench);
        tally.judgement.keep_worse(worst_of(rulings).value_or(Judgement{}));
        trials_.note(doubt_about(rulings, result.family));
      }
      tally.watched = same_logits(second_, current_);
      if (tally.watched) {
        std::swap(second_, current_);
      } else {
        trials_.note(fmt::format(
            "{} gives other bits when its nodes are watched, so its drift is of the logits alone.",
            result.family));
      }
    }
    absorb(tally);
    compare(result, tally);
  }

  /// With shuffled tasks, and with no tap, whose copies could hide a race.
  void repeat(const Setup& setup, const Window& window, Runtime& runtime, Tally& tally) {
    runtime.pool().shuffle(shuffle_seed(setup));
    record_plain(model_.ours(), runtime, setup.batch(), window, second_);
    tally.repeats = tally.repeats && same_logits(second_, current_);
  }

  /// Setups whose layers and logits agree bit for bit share one judgement.
  void judge_every_node(const Setup& setup, const Window& window, Runtime& runtime, Tally& tally) {
    const std::string bits = fingerprint(current_);
    if (!judged_.contains(bits)) {
      NodeJudge judge(model_.ours().graph(), *oracle_weights_, pool_, true);
      record_engine(model_.ours(), runtime, setup.batch(), window, &judge, second_, tally.kernels);
      tally.repeats = tally.repeats && fingerprint(second_) == bits;
      tally.same_node_by_node = tally.same_node_by_node && !judge.saw_other_bits();
      judged_[bits] = judge.judgement();
    }
    tally.judgement.keep_worse(judged_.at(bits));
  }

  void absorb(Tally& tally) {
    if (const Recording& known = reference().recording;
        reference().result != nullptr && known.logits.size() != current_.logits.size()) {
      throw std::runtime_error(fmt::format("it has {} logits a token, and {} has {}",
                                           current_.row(0).size(), reference().result->family,
                                           known.row(0).size()));
    }
    add_rows(tally.logits, current_.logits, current_.row(0).size());
    // Another engine is held to its logits alone, since it may not always show layers.
    tally.layers.resize(tally.watched ? 0 : current_.layers.size());
    for (size_t layer = 0; layer < tally.layers.size(); ++layer) {
      add_rows(tally.layers[layer], current_.layers[layer], model_.ours().config().hidden_size);
    }
    tally.not_finite +=
        std::ranges::count_if(current_.logits, [](float logit) { return !std::isfinite(logit); });

    current_.analyse(pool_, reference().result != nullptr ? &reference().recording : nullptr);
    for (size_t row = 0; row < current_.predictions.size() && workload_.scored_per_unit() > 0;
         ++row) {
      tally.perplexity.add(current_.loss(row), workload_.scored_per_unit());
    }
  }

  /// That of the family that is running.
  Reference& reference() { return family_.result != nullptr ? family_ : first_; }

  void compare(const Result& result, Tally& tally) {
    if (has_truth()) {
      tally.accuracy.add(current_, truth_, pool_);
    }
    const Recording* values = &current_;
    if (reference().result == nullptr || reference().result->family != result.family) {
      Reference& fresh = first_.result == nullptr ? first_ : family_;
      fresh.result = &result;
      std::swap(fresh.recording, current_);
      values = &fresh.recording;
    }
    if (family_.result == &result) {
      (tally.gap ? *tally.gap : tally.gap.emplace()).add(*values, first_.recording, pool_);
      tally.gap_against = first_.result->setup.to_string();
    }
    tally.drift.add(*values, reference().recording, pool_);
    tally.drift_against = reference().result->setup.to_string();
  }

  void conclude(size_t index) {
    const Tally& tally = tallies_[index];
    Measurements measured{.seconds = tally.seconds,
                          .inputs_digest = inputs_digest(input_, workload_.arrangement_digest()),
                          .digest = tally.logits.hex()};
    Result& result = trials_[index];
    if (!result.setup.is_outside()) {
      std::vector<std::string>& layers = measured.layer_digests.emplace();
      for (const Digest& layer : tally.layers) {
        layers.push_back(short_digest(layer.hex()));
      }
    }
    measured.drift = tally.drift.result(tally.drift_against);
    if (tally.gap) {
      measured.gap = tally.gap->result(tally.gap_against);
    }
    if (has_truth()) {
      measured.accuracy = tally.accuracy.result("float64");
    }
    if (workload_.scored_per_unit() > 0) {
      measured.perplexity = figures_of(tally.perplexity);
    }
    const bool judged = !result.setup.is_outside() || tally.judgement.node;
    if (judged) {
      measured.bound = tally.judgement;
    }
    measured.input = input_;
    trials_.record(index, std::move(measured), tally.kernels);

    if (!tally.repeats) {
      result.check(CheckKind::kRepeat, "a second run gave other bits");
    } else if (!tally.same_node_by_node) {
      result.check(CheckKind::kRepeat,
                   "run a node at a time, with no fusion, streams or replay, it gave other bits");
    } else if (question_.repeat) {
      result.check(CheckKind::kRepeat, "");
    }
    if (judged) {
      result.check(CheckKind::kBound, tally.judgement.holds() ? "" : tally.judgement.complaint());
    }
    result.check(
        CheckKind::kFinite,
        tally.not_finite == 0 ? "" : fmt::format("{} logits are not finite", tally.not_finite));
  }

  const ModelCase& question_;
  SharedModel model_;
  Workload workload_;
  Trials trials_;
  std::vector<Tally> tallies_;
  std::unique_ptr<OracleWeights> oracle_weights_;
  ThreadPool pool_;  ///< For the oracle and the comparisons.
  ModelInput input_;

  // Of the current window.
  Recording current_;
  Recording second_;
  Recording truth_;
  Reference first_;
  Reference family_;                         ///< Of any family after the first.
  std::map<std::string, Judgement> judged_;  ///< By fingerprint.
};

}  // namespace

Outcome run_model_case(const Case& subject, const ModelCase& question, const RunContext& context) {
  return ModelCaseRun(subject, question, context).run();
}

}  // namespace lockstep
