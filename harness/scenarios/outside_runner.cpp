#include "harness/scenarios/outside_runner.h"

#include <algorithm>

namespace lockstep {
namespace {

SessionLimits playable_limits(const Engine& engine, const Script& script, int64_t batch) {
  if (script.actions.size() > 1 && !engine.has("cache")) {
    throw Unavailable(fmt::format("{} keeps no cache between evaluations, which a scenario needs",
                                  engine.name()));
  }
  return limits_of(script, batch);
}

}  // namespace

OutsidePlay::OutsidePlay(Engine& engine, const Script& script, ThreadPool& pool, int64_t batch,
                         bool watched)
    : session(engine, playable_limits(engine, script, batch), watched,
              script.has(Action::Kind::kReuse)),
      player(session, pool, script) {}

PlainRun record_plain(Engine& engine, const Scripts& scripts, ThreadPool& pool) {
  PlainRun plain;
  for (const Script& script : scripts.plain) {
    OutsidePlay play(engine, script, pool, 1, false);
    while (play.player.advance()) {
      plain.add_logits(play.player);
    }
  }
  plain.recording.analyse(pool);
  return plain;
}

Performance perform(Engine& engine, const Script& script, int64_t batch, const PlainRun& plain,
                    ThreadPool& pool) {
  OutsidePlay play(engine, script, pool, batch, false);
  Scorekeeper keeper(0, plain, pool);
  while (play.player.advance()) {
    if (play.player.rows().empty()) {
      keeper.add_action(play.player);
    } else {
      keeper.add_evaluation(play.player, {});
    }
  }
  return std::move(keeper).finish(play.player);
}

std::vector<Operands> capture(Engine& engine, std::span<const Script> scripts, int64_t batch,
                              std::span<const Moment> moments, ThreadPool& pool) {
  std::vector<Operands> captured(moments.size());
  for (size_t script = 0; script < scripts.size() && engine.has("operands"); ++script) {
    std::map<int64_t, std::vector<size_t>> wanted;  // By move.
    for (size_t index = 0; index < moments.size(); ++index) {
      if (moments[index].script == script) {
        wanted[moments[index].move].push_back(index);
      }
    }
    if (wanted.empty()) {
      continue;
    }
    OutsidePlay play(engine, scripts[script], pool, batch, true);
    for (int64_t move = 0; move <= wanted.rbegin()->first; ++move) {
      const std::vector<size_t>& indices = wanted[move];
      Watch watch;
      for (const size_t index : indices) {
        watch.operand_rows.push_back(moments[index].row);
      }
      play.session.set_watch(watch);
      play.player.advance();
      for (size_t index = 0; index < indices.size(); ++index) {
        captured[indices[index]] = play.session.last().operands.at(index);
      }
    }
  }
  return captured;
}

Moment plain_moment(const Scripts& scripts, const ScriptToken& token) {
  for (size_t script = 0; script < scripts.plain.size(); ++script) {
    // Each action is one token at most, and so one move.
    const std::vector<Action>& actions = scripts.plain[script].actions;
    const auto found = std::ranges::find_if(actions, [&](const Action& action) {
      return !action.tokens.empty() && action.tokens.front().row == token.row;
    });
    if (found != actions.end()) {
      return {script, found - actions.begin(), 0, token};
    }
  }
  assertion_failed("the token has a counterpart", __FILE__, __LINE__);
}

}  // namespace lockstep
