// Measures a script against the plain runs, a move at a time. It holds one evaluation's values.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "engine/base/digest.h"
#include "harness/measure/recording.h"
#include "harness/run/trials.h"
#include "harness/scenarios/flaw.h"

namespace lockstep {

/// What the plain scripts gave.
struct PlainRun {
  Recording recording;
  std::vector<Token> completion;

  /// Of the last move, with what has been drawn so far.
  void add_logits(const Player& player);
};

/// What the oracle made of some evaluations.
struct Rulings {
  Judgement judgement;
  std::optional<Flaw> flaw;  ///< The first.
};

/// A script, measured against the plain runs.
struct Performance {
  std::string digest;
  std::vector<std::string> layer_digests;
  KernelSet kernels;
  double seconds = 0;
  ModelMeter drift;
  int64_t not_finite = 0;
  ScenarioFigures figures;
  bool audited = false;
  std::optional<Flaw> cache_flaw;
  Rulings sample;  ///< Of a case that does not judge every node.
  /// The moves at which the drift appears, leaps and peaks. A bug shows at one of them.
  std::set<int64_t> suspects;
  /// The first token whose last layer or logits differ, in words.
  std::string first_drift;
  std::optional<Moment> furthest;  ///< The last of the tokens that drifted most.
};

class Scorekeeper {
 public:
  /// Both outlive it. It compares the layers that `plain` has, whose rows are of `width` values.
  Scorekeeper(int64_t width, const PlainRun& plain, ThreadPool& pool);

  /// `seen` has the layers of the evaluation that `player` has just made. Returns about how far
  /// its worst token drifted.
  double add_evaluation(Player& player, const Recording& seen);
  /// After any other move.
  void add_action(const Player& player);

  /// Without the kernels, the audit and the oracle's sample.
  Performance finish(const Player& player) &&;

 private:
  void digest(Player& player, const Recording& seen);
  double gather(Player& player, const Recording& seen, int64_t row, int64_t output);
  void count_completions(const Player& player);

  int64_t width_;
  const PlainRun& plain_;
  ThreadPool& pool_;
  Performance result_;
  Digest logits_;
  std::vector<Digest> layers_;
  std::map<int32_t, uint64_t>
      requests_;  ///< Those that are compared, with a digest of their logits.
  std::vector<std::pair<int64_t, double>> peaks_;  ///< Moves that drifted more than any before.
  double furthest_ = 0;
  // Of one evaluation.
  Recording ours_;
  Recording theirs_;
};

}  // namespace lockstep
