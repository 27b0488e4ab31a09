// Plays a scenario's scripts under a setup, and measures and judges them.
#pragma once

#include <functional>
#include <set>

#include "harness/run/node_judge.h"
#include "harness/scenarios/scorekeeper.h"

namespace lockstep {

struct Review {
  std::string digest;
  Rulings rulings;
};

/// Whether to judge the evaluation that a player has just made.
using MoveFilter = std::function<bool(const Player&)>;

/// Those moves, and up to five more from the script's start to its end. For one playing only.
MoveFilter spread_and(std::set<int64_t> moves);

class ScenarioRunner {
 public:
  /// The arguments outlive the runner, and `scripts` are those of `question`. Throws an InputError
  /// for a scenario that our engine cannot play on this model.
  ScenarioRunner(Model& model, const ModelCase& question, const Scripts& scripts, ThreadPool& pool);

  PlainRun record_plain(Runtime& runtime);

  /// With the layers tapped and the cache audited.
  Performance perform(const Script& script, Runtime& runtime, int64_t batch, const PlainRun& plain);

  /// With neither. The oracle sees the evaluations that are `judged`, whole if `everything`.
  Review review(const Script& script, Runtime& runtime, int64_t batch, const MoveFilter& judged,
                bool everything);

 private:
  void judge(Player& player, bool everything, Rulings& rulings);

  Model& model_;
  const ModelCase& question_;
  const Scripts& scripts_;
  OracleWeights oracle_weights_;
  ThreadPool& pool_;  ///< For the oracle and the comparisons.
};

}  // namespace lockstep
