// The only input that a model is given: calls on a session, written out. A text is a script of one
// action. A script follows from the case and the seed alone, so every setup plays the same one, and
// only cuts its evaluations to the batch size.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/inference/sampling.h"
#include "engine/inference/session.h"
#include "engine/training/gradients_of.h"

namespace lockstep {

/// Where a token has no counterpart: an unrelated request's, or a draft that will be rejected.
inline constexpr int32_t kNoRow = -1;

struct ScriptToken {
  int32_t slot = 0;     ///< The session's sequence.
  int32_t request = 0;  ///< What traces and reports call that sequence.
  Token token = 0;
  bool output = false;
  bool draws = false;  ///< Whether its logits draw the next token of its request's completion.
  int32_t drawn = -1;  ///< If it is not `token`, but a token of that completion: which.
  /// In a scenario, its counterpart among the tokens of the plain script.
  int32_t row = kNoRow;
  Token target = -1;  ///< The next token of the text, if this one's prediction is scored.
};

struct Action {
  enum class Kind : uint8_t {
    kEvaluate,  ///< `tokens`.
    kReuse,     ///< Takes at least `length` of `tokens` from the cache, and evaluates the rest.
    kRollback,  ///< To `length`.
    kSave,
    kRestore,  ///< What was saved last.
    kShift,    ///< Keeps `length` positions, and drops the `discard` after them.
    kRelease,
    kRestart,  ///< Goes on in a new session.
  };

  Kind kind = Kind::kEvaluate;
  int32_t slot = 0;
  int32_t request = 0;
  int64_t length = 0;
  int64_t discard = 0;
  std::vector<ScriptToken> tokens;
};

/// A backward pass over a script's sequences, in place of their logits.
struct Backward {
  GradientsOf gradients = GradientsOf::kWeights;
  int64_t steps = 0;  ///< Of gradient descent, after which the weights are the result.
  float learning_rate = 0.1F;

  bool operator==(const Backward& other) const = default;
};

struct Script {
  std::vector<Action> actions;
  Sampling sampling;
  std::string scenario;  ///< Its kind. Empty for a text.
  /// Of a text in chunks: how many share the cache at a batch size. Absent: all.
  std::function<int64_t(int64_t batch)> sequences_per_pass;
  std::optional<Backward> backward;
  bool is_pooled = false;

  /// One evaluation of them all.
  static Script of(std::span<const BatchToken> tokens);

  /// In a backward pass these count the padding too.
  int64_t tokens() const;
  int64_t widest() const;  ///< The tokens of its longest action. No batch is larger.
  /// A batch is a multiple of this many tokens. A backward pass takes whole sequences; and for the
  /// weights' gradients, which are sums over the batch, all of them. So does an embedding model
  /// that has one input.
  int64_t batch_multiple() const;

  bool has(Action::Kind kind) const;
  /// Of a text.
  std::vector<std::vector<Token>> sequences() const;

  /// A text for an embedding model: sequence after sequence, with an output at the end of each.
  Script pooled() const;

  /// The first batch of some tokens that are `left` of an action. An embedding model is given as
  /// many whole sequences as fit, and at least one.
  std::span<const ScriptToken> next_batch(std::span<const ScriptToken> left, int64_t batch) const;

  /// The parts that each start from an empty cache, at a batch size. No batch spans two.
  std::vector<Script> passes(int64_t batch) const;
  /// The least that a session needs to play one pass.
  SessionLimits limits(int64_t batch) const;

  /// Of all that it does.
  std::string digest() const;
};

}  // namespace lockstep
