// Plays scripts under a setup of any engine, ours included.
#pragma once

#include <functional>

#include "harness/explain/explanation.h"
#include "harness/explain/inquiry.h"
#include "harness/outside/ruling.h"
#include "harness/outside/shared_model.h"
#include "harness/scenarios/player.h"

namespace lockstep {

/// A setup with what it plays.
struct Part {
  Setup setup;  ///< In effect.
  std::vector<Script> scripts;
};

/// A ProcessError, with the setup that met it.
struct PartFailure : ProcessError {
  PartFailure(const ProcessError& failure, Setup failed)
      : ProcessError(failure), setup(std::move(failed)) {}

  Setup setup;
};

/// One evaluation, as it is made.
struct Sight {
  const Player& player;
  size_t script;
  const Evaluation& evaluation;

  Moment moment(int64_t row) const;
};

struct Played {
  std::string digest;  ///< Of the logits.
  double seconds = 0;
  std::vector<Token> completion;
};

/// What the oracle made of a token's nodes.
struct Examination {
  Operands operands;  ///< Only of an outside engine.
  std::vector<Ruling> rulings;
};

class Performer {
 public:
  /// Both outlive it.
  Performer(SharedModel& model, const ExplainOptions& options) : model_(model), options_(options) {}

  ThreadPool& pool() { return pool_; }
  const ExplainOptions& options() const { return options_; }

  /// With the setup in effect on an input of so many tokens, its promise and its facts.
  SideReport describe(const Setup& setup, int64_t tokens);
  const Description& description(const Setup& setup) { return model_.engines().describe(setup); }
  bool shows_nodes(const Setup& setup);
  std::optional<std::string> token_text(Token token);

  /// Until `see` returns false. Of our own engine's nodes it shows only the layers' outputs.
  Played play(const Part& part, Watch::Nodes nodes, const std::function<bool(const Sight&)>& see);

  /// `others` are the same tokens' on the other side, or empty.
  std::vector<Examination> examine(const Part& part, std::span<const Moment> moments,
                                   std::span<const Examination> others);

 private:
  using Look = std::function<bool(const Player&, const Evaluation&)>;

  bool play_ours(const Side& side, const Script& script, bool layers, const Look& look);
  bool play_outside(const Setup& setup, const Script& script, Watch::Nodes nodes, const Look& look);
  Examination examine_ours(const Part& part, const Moment& moment);

  SharedModel& model_;
  const ExplainOptions& options_;
  ThreadPool pool_{available_cores()};
};

}  // namespace lockstep
