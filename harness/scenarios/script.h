// A scenario written out as calls on a session. A script follows from the case and the seed alone,
// so every setup plays the same one, and only cuts its evaluations to the batch size.
#pragma once

#include <vector>

#include "engine/math/random.h"
#include "engine/models/model.h"
#include "harness/run/cases/lexicon.h"
#include "harness/run/cases/scenario.h"

namespace lockstep {

/// Where a token has no counterpart: a stranger's, or a draft that will be rejected.
inline constexpr int32_t kNoRow = -1;

struct ScriptToken {
  int32_t slot = 0;
  int32_t request = 0;
  Token token = 0;
  bool output = false;
  bool draws = false;  ///< Whether its logits draw the next token of its request's completion.
  int32_t drawn = -1;  ///< If it is not `token`, but a token of that completion: which.
  // Its counterpart among all the tokens of the plain scripts, and among their outputs.
  int32_t row = kNoRow;
  int32_t output_row = kNoRow;
  int32_t position = 0;  ///< Known once it is played.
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
  };

  Kind kind = Kind::kEvaluate;
  int32_t slot = 0;
  int32_t request = 0;
  int64_t length = 0;
  int64_t discard = 0;
  std::vector<ScriptToken> tokens;
};

/// For one session, from empty.
struct Script {
  std::vector<Action> actions;
  int64_t slots = 1;
  int64_t context = 1;
  Sampling sampling;

  /// The tokens of its longest action.
  int64_t widest() const;
  int64_t tokens() const;
  bool has(Action::Kind kind) const;
};

struct Scripts {
  Script eventful;
  /// One for each text that the other compares: alone, in a new session, a token at a time.
  std::vector<Script> plain;

  /// Of all that the eventful script does.
  std::string digest() const;
};

/// Throws an InputError for a scenario that does not fit the model.
Scripts write_scripts(const Lexicon& lexicon, const Scenario& scenario, math::Random random);

}  // namespace lockstep
