// All setups go through the text together, a window of chunks at a time. Only a few recordings of
// one window are ever held, so memory does not grow with the text.
#include <algorithm>
#include <cmath>

#include <malloc.h>

#include "engine/base/machine.h"
#include "harness/measure/fingerprint.h"
#include "harness/run/cases.h"
#include "harness/run/model_input.h"
#include "harness/run/recorder.h"
#include "harness/support/heartbeat.h"
#include "harness/support/hub.h"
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
        model_(open_or_download(question.model, question.type), question.kv_type),
        workload_(model_, question, math::Random(context.seed, subject.name)),
        trials_(subject, context, workload_.tokens()),
        tallies_(trials_.size()),
        oracle_weights_(model_),
        pool_(available_cores()),
        input_(
            describe_input(subject, model_, workload_.tokens(), workload_.tokens_digest(), pool_)) {
    model_.weights().on_progress([](int64_t /*done*/, int64_t /*total*/) { heartbeat(); });
  }

  Outcome run() && {
    // Each setup packs chunks as it would alone, so that its bits do not depend on the others.
    int64_t window_units = 1;
    double window_cost = 0;
    for (size_t index = 0; index < trials_.size(); ++index) {
      const int64_t units = workload_.units_per_batch(trials_[index].setup.batch());
      window_units = larger(window_units, units);
      window_cost += cost_of(trials_[index].setup);
    }
    const int64_t windows = trials_.size() == 0 ? 0 : ceil_div(workload_.units(), window_units);
    double cost = 0;
    for (int64_t first = 0; first < windows * window_units; first += window_units) {
      const Window window{workload_, first, smaller(window_units, workload_.units() - first)};
      start_window(window);
      for (size_t index = 0; index < trials_.size(); ++index) {
        const double share = cost / (window_cost * static_cast<double>(windows));
        trials_.attempt(index, share, [&](Runtime& runtime) { measure(index, window, runtime); });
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
  void start_window(const Window& window) {
    first_.result = nullptr;
    family_.result = nullptr;
    judged_.clear();
    if (question_.accuracy) {
      record_oracle(model_, window, pool_, truth_);
      truth_.analyse(pool_);
    }
  }

  void measure(size_t index, const Window& window, Runtime& runtime) {
    const Result& result = trials_[index];
    Tally& tally = tallies_[index];
    const int64_t batch = result.setup.batch();
    // A sample costs one more evaluation. Judging every node gets a run of its own.
    NodeJudge sampler(model_.graph(), oracle_weights_, pool_, false);
    const bool samples = !question_.every_node && window.first == 0;
    const Stopwatch stopwatch;
    record_engine(model_, runtime, batch, window, samples ? &sampler : nullptr, current_,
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

  /// With shuffled tasks, and with no tap, whose copies could hide a race.
  void repeat(const Setup& setup, const Window& window, Runtime& runtime, Tally& tally) {
    runtime.pool().shuffle(shuffle_seed(setup));
    record_plain(model_, runtime, setup.batch(), window, second_);
    tally.repeats =
        tally.repeats && lockstep::compare<float>(second_.logits, current_.logits).differing == 0;
  }

  /// Setups whose layers and logits agree bit for bit share one judgement.
  void judge_every_node(const Setup& setup, const Window& window, Runtime& runtime, Tally& tally) {
    const std::string bits = fingerprint(current_);
    if (!judged_.contains(bits)) {
      NodeJudge judge(model_.graph(), oracle_weights_, pool_, true);
      record_engine(model_, runtime, setup.batch(), window, &judge, second_, tally.kernels);
      tally.repeats = tally.repeats && fingerprint(second_) == bits;
      tally.same_node_by_node = tally.same_node_by_node && !judge.saw_other_bits();
      judged_[bits] = judge.judgement();
    }
    tally.judgement.keep_worse(judged_.at(bits));
  }

  void absorb(Tally& tally) {
    const ModelConfig& config = model_.config();
    add_rows(tally.logits, current_.logits, config.vocabulary);
    tally.layers.resize(config.layers);
    for (int64_t layer = 0; layer < config.layers; ++layer) {
      add_rows(tally.layers[layer], current_.layers[layer], config.width);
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
    if (question_.accuracy) {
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
    std::vector<std::string>& layers = measured.layer_digests.emplace();
    for (const Digest& layer : tally.layers) {
      layers.push_back(short_digest(layer.hex()));
    }
    measured.drift = tally.drift.result(tally.drift_against);
    if (tally.gap) {
      measured.gap = tally.gap->result(tally.gap_against);
    }
    if (question_.accuracy) {
      measured.accuracy = tally.accuracy.result("float64");
    }
    if (workload_.scored_per_unit() > 0) {
      measured.perplexity = figures_of(tally.perplexity);
    }
    measured.bound = tally.judgement;
    measured.input = input_;
    trials_.record(index, std::move(measured), tally.kernels);

    Result& result = trials_[index];
    if (!tally.repeats) {
      result.check("repeat", "a second run gave other bits");
    } else if (!tally.same_node_by_node) {
      result.check("repeat",
                   "run a node at a time, with no fusion, streams or replay, it gave other bits");
    } else if (question_.repeat) {
      result.check("repeat", "");
    }
    result.check("bound", tally.judgement.holds() ? "" : tally.judgement.complaint());
    result.check("finite", tally.not_finite == 0
                               ? ""
                               : fmt::format("{} logits are not finite", tally.not_finite));
  }

  const ModelCase& question_;
  Model model_;
  Workload workload_;
  Trials trials_;
  std::vector<Tally> tallies_;
  OracleWeights oracle_weights_;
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
