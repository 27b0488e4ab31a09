// Plays a script on a session, a move at a time, so that callers can look on between moves.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/scenarios/script.h"
#include "harness/scenarios/stage.h"

namespace lockstep {

/// What set a token apart from its plain run.
struct Occasion {
  /// "hit", "rollback", "restore" or "shift"; or else "neighbour", "chunk", "release" or "none".
  std::string kind = "none";
  std::string words = "nothing set it apart from the plain run";
};

/// One token as it was played.
struct Moment {
  size_t script = 0;  ///< Among several.
  int64_t move = 0;
  int64_t row = 0;  ///< In that evaluation.
  ScriptToken token;
  Occasion occasion;
};

/// The least that a session needs to play `script`, `batch` tokens at a time.
SessionLimits limits_of(const Script& script, int64_t batch);

class Player {
 public:
  /// All but `kept` outlive the player.
  Player(Model& model, Runtime& runtime, const Script& script, int64_t batch,
         const NodeFilter& kept = {});
  Player(Stage& stage, ThreadPool& pool, const Script& script);

  /// Makes one move, which is an evaluation or another action, or returns false at the end.
  bool advance();

  /// Of a player that was given a model.
  Session& session() { return own_->session(); }

  // Of the last move.
  int64_t move() const { return moves_ - 1; }
  /// The share of the script's tokens that are behind it.
  double progress() const;
  const Action& action() const { return script_.actions[next_ - 1]; }
  /// Empty unless it was an evaluation. Each has its position, and the token that was evaluated.
  std::span<const ScriptToken> rows(int64_t which = kTokens) const {
    return which == kOutputs ? outputs_ : rows_;
  }
  /// Of those that are outputs, row after row.
  std::span<const float> logits() const;
  std::span<const float> logits(int64_t output) const { return stage_.logits(output); }
  std::vector<uint64_t> logits_digests(ThreadPool& pool) const;
  /// After a kReuse, what the session said.
  int64_t reused() const { return reused_; }
  double seconds() const { return seconds_; }  ///< In the session, over all moves.

  /// Of a slot, as the last move left it.
  Occasion occasion(int32_t slot) const;
  /// The same without what happened to it before.
  Occasion company(int32_t slot) const;
  /// Of a row of the last evaluation.
  Moment moment(int64_t row) const {
    return {0, move(), row, rows_[row], occasion(rows_[row].slot)};
  }
  /// Whether the last move was a hit, a restore, a shift, or a rollback that took tokens back.
  bool was_event() const { return was_event_; }

  /// By request, the tokens drawn so far.
  const std::map<int32_t, std::vector<Token>>& completions() const { return completions_; }
  /// Whether a token has a counterpart in plain runs that drew `completion`.
  bool has_counterpart(const ScriptToken& entry, std::span<const Token> completion) const;

 private:
  struct Slot {
    int32_t length = 0;
    bool released = false;
    std::optional<Occasion> last;
  };

  void act(const Action& action);
  void evaluate();
  void draw();

  const Script& script_;
  ThreadPool& pool_;
  std::unique_ptr<OwnStage> own_;
  Stage& stage_;
  std::vector<Slot> slots_;
  int32_t saved_length_ = 0;
  std::map<int32_t, std::vector<Token>> completions_;

  int64_t total_;      ///< Tokens in the script.
  int64_t begun_ = 0;  ///< Those of the actions so far.
  size_t next_ = 0;
  int64_t moves_ = 0;
  std::span<const ScriptToken> rest_;  ///< Of the current action.
  std::vector<ScriptToken> rows_;
  std::vector<ScriptToken> outputs_;
  int64_t reused_ = 0;
  bool was_event_ = false;
  double seconds_ = 0;
};

}  // namespace lockstep
