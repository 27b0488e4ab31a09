// Plays scripts in an outside engine.
#pragma once

#include "harness/outside/session.h"
#include "harness/scenarios/scorekeeper.h"

namespace lockstep {

struct OutsidePlay {
  /// All three outlive it. Throws Unavailable if the script needs a cache, and the engine has none.
  OutsidePlay(Engine& engine, const Script& script, ThreadPool& pool, int64_t batch, bool watched);

  OutsideSession session;
  Player player;
};

/// Of the logits alone, with nothing watching.
PlainRun record_plain(Engine& engine, const Scripts& scripts, ThreadPool& pool);
Performance perform(Engine& engine, const Script& script, int64_t batch, const PlainRun& plain,
                    ThreadPool& pool);

/// Plays as far as the last of `moments`, and gives the operands of each.
std::vector<Operands> capture(Engine& engine, std::span<const Script> scripts, int64_t batch,
                              std::span<const Moment> moments, ThreadPool& pool);

/// Where the plain scripts play the counterpart of a token that has one.
Moment plain_moment(const Scripts& scripts, const ScriptToken& token);

}  // namespace lockstep
