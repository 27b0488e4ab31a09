#include "harness/scenarios/runner.h"

#include <algorithm>

#include "harness/run/layer_recorder.h"
#include "harness/scenarios/cache_audit.h"
#include "harness/scenarios/input_check.h"

namespace lockstep {

using enum Action::Kind;

MoveFilter spread_and(std::set<int64_t> moves) {
  return [moves = std::move(moves), due = 0.0](const Player& player) mutable {
    constexpr double kStride = 0.25;
    const bool is_due = player.progress() >= due && !player.rows(kOutputs).empty();
    due = is_due ? std::min(player.progress() + kStride, 1.0) : due;
    return is_due || moves.contains(player.move());
  };
}

ScenarioRunner::ScenarioRunner(Model& model, const ModelCase& question, const Scripts& scripts,
                               ThreadPool& pool)
    : model_(model), question_(question), scripts_(scripts), oracle_weights_(model), pool_(pool) {
  if (std::get<Scenario>(question.input).kind == Scenario::Kind::kShift) {
    check_shiftable(model);
  }
}

PlainRun ScenarioRunner::record_plain(Runtime& runtime) {
  PlainRun plain;
  Recording& recording = plain.recording;
  recording.layers.resize(model_.config().layers);
  for (const Script& script : scripts_.plain) {
    Player player(model_, runtime, script, 1, is_layer_output);
    LayerRecorder recorder(player.session().plan(), recording);
    player.session().set_tap(&recorder);
    while (player.advance()) {
      if (player.rows().empty()) {
        continue;
      }
      recorder.collect(std::ssize(player.rows()), std::ssize(player.rows(kOutputs)));
      plain.add_logits(player);
    }
  }
  recording.analyse(pool_);
  return plain;
}

Performance ScenarioRunner::perform(const Script& script, Runtime& runtime, int64_t batch,
                                    const PlainRun& plain) {
  Player player(model_, runtime, script, batch, is_layer_output);
  Recording seen;
  seen.layers.resize(model_.config().layers);
  LayerRecorder recorder(player.session().plan(), seen);
  player.session().set_tap(&recorder);
  Scorekeeper keeper(model_.config().hidden_size, plain, pool_);
  CacheAudit audit(model_, script, pool_);
  // Reading every cell back is too slow for a thousand requests that never move one.
  const bool audits = question_.every_node || script.has(kReuse) || script.has(kRollback) ||
                      script.has(kRestore) || script.has(kShift);
  const MoveFilter sampled = spread_and({});
  Rulings sample;
  double judged_drift = 0;
  while (player.advance()) {
    double drift = 0;
    if (player.rows().empty()) {
      keeper.add_action(player);
    } else {
      seen.clear();
      recorder.collect(std::ssize(player.rows()), std::ssize(player.rows(kOutputs)));
      drift = keeper.add_evaluation(player, seen);
    }
    if (!question_.every_node && (sampled(player) || drift > 2 * judged_drift)) {
      judged_drift = std::max(judged_drift, drift);
      judge(player, false, sample);
    }
    if (audits) {
      audit.follow(player);
    }
  }
  Performance result = std::move(keeper).finish(player);
  result.figures.kind = std::get<Scenario>(question_.input).name();
  result.kernels = recorder.kernels();
  result.audited = audits;
  result.cache_flaw = audit.flaw();
  result.sample = sample;
  if (script.has(kShift)) {
    result.figures.shift_error = audit.worst_shift();
  }
  return result;
}

Review ScenarioRunner::review(const Script& script, Runtime& runtime, int64_t batch,
                              const MoveFilter& judged, bool everything) {
  Player player(model_, runtime, script, batch, is_layer_output);
  Digest logits;
  Rulings rulings;
  while (player.advance()) {
    logits.add_values<uint64_t>(player.logits_digests(pool_));
    if (!player.rows().empty() && judged && judged(player)) {
      judge(player, everything, rulings);
    }
  }
  return {logits.hex(), rulings};
}

void ScenarioRunner::judge(Player& player, bool everything, Rulings& rulings) {
  NodeJudge judge(model_.graph(), oracle_weights_, pool_, everything);
  if (rulings.flaw || !judge.start_evaluation(true)) {
    return;
  }
  const auto convict = [&](const char* check, std::string complaint, const Node* node,
                           const ScriptToken& entry) {
    rulings.flaw = {check,          std::move(complaint),       player.move(), node, entry.request,
                    entry.position, player.occasion(entry.slot)};
  };
  const std::vector<uint64_t> produced = player.logits_digests(pool_);
  InputCheck inputs(model_.inputs(), player.rows());
  player.session().reevaluate(inputs);
  player.session().reevaluate(judge);
  rulings.judgement.keep_worse(judge.judgement());
  const Graph& graph = model_.graph();
  if (const Node* node = inputs.misled()) {
    convict("state",
            fmt::format("{} was given the wrong index for row {}", node->name(), inputs.row()),
            node, player.rows(graph.rows_of(*node))[inputs.row()]);
  } else if (!judge.judgement().holds()) {
    convict("bound", judge.judgement().complaint(),
            &*std::ranges::find(graph.nodes(), judge.judgement().node, &Node::name),
            player.rows().front());
  } else if (player.logits_digests(pool_) != produced) {
    convict("repeat", "run a node at a time, with no fusion, streams or replay, it gave other bits",
            nullptr, player.rows().front());
  }
}

}  // namespace lockstep
