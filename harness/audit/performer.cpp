#include "harness/audit/performer.h"

#include "engine/base/digest.h"
#include "harness/run/layer_recorder.h"
#include "harness/run/node_judge.h"
#include "harness/scenarios/outside_runner.h"
#include "harness/trace/tracer.h"

namespace lockstep {
namespace {

constexpr int64_t kAnyTokens = int64_t{1} << 24;

void add_node(const Node& node, std::span<const float> values, bool per_output,
              const Player& player, ThreadPool& pool, Evaluation& evaluation) {
  const int64_t count = std::ssize(player.rows(per_output ? kOutputs : kTokens));
  if (count == 0) {
    return;
  }
  SeenNode& seen = evaluation.nodes.emplace_back();
  seen.node = {node.name(),
               std::string(name_of(node.op)),
               node.layer,
               per_output,
               {std::ssize(values) / count}};
  const Tensor& kept = seen.node.values.emplace(
      Tensor::from_floats({DType::kF32, {count, seen.node.row_shape[0]}}, values));
  seen.node.digests = digests_of(kept.view(), pool);
  int64_t next = 0;
  for (const ScriptToken& token : player.rows()) {
    seen.rows.push_back(!per_output || token.output ? next++ : -1);
  }
}

/// Our kernels declare their classes.
class Declarations final : public Observer {
 public:
  void before(const Node& /*node*/, const Kernel& /*kernel*/, const KernelCall& /*call*/) override {
  }

  void after(const Node& node, const Kernel& kernel, const KernelCall& /*call*/) override {
    constexpr std::array kClasses = {"f32", "int8/32 with an f32 scale", "tf32", "f16", "bf16"};
    const std::string op(name_of(node.op));
    if (op.ends_with("matmul") || op.ends_with("norm") || op == Attention::kName) {
      rulings.push_back({node.name(), op, node.layer,
                         kClasses.at(static_cast<size_t>(kernel.downcast)), Judgement{}});
    }
  }

  std::vector<Ruling> rulings;
};

}  // namespace

Moment Sight::moment(int64_t row) const {
  Moment moment = player.moment(row);
  moment.script = script;
  return moment;
}

SideReport Performer::describe(const Setup& setup, int64_t tokens) {
  if (setup.is_outside()) {
    const Description& engine = description(setup);
    return {engine.in_effect(setup, tokens), engine.exact, engine.facts};
  }
  const Side side = make_side(setup, tokens, options_);
  SideReport report{side.setup};
  for (const auto& [name, backend] : side.runtime->backends()) {
    report.exact = report.exact && backend.guarantee == Guarantee::kExact;
    report.facts.insert(backend.environment.begin(), backend.environment.end());
  }
  return report;
}

bool Performer::shows_nodes(const Setup& setup) {
  return !setup.is_outside() || description(setup).has.contains("nodes");
}

std::optional<std::string> Performer::token_text(Token token) {
  try {
    return model_.is_ours() ? std::optional(model_.ours().tokenizer().decode({&token, 1}))
                            : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

Played Performer::play(const Part& part, Watch::Nodes nodes,
                       const std::function<bool(const Sight&)>& see) {
  const bool ours = !part.setup.is_outside();
  const Side side = ours ? make_side(part.setup, kAnyTokens, options_) : Side{};
  Played played;
  Digest digest;
  bool goes_on = true;
  for (size_t script = 0; script < part.scripts.size() && goes_on; ++script) {
    const double before = played.seconds;
    const Look look = [&](const Player& player, const Evaluation& evaluation) {
      digest.add_values<uint64_t>(player.logits_digests(pool_));
      played.seconds = before + player.seconds();
      if (!player.completions().empty()) {
        played.completion = player.completions().begin()->second;
      }
      return see({player, script, evaluation});
    };
    goes_on = ours ? play_ours(side, part.scripts[script], nodes != Watch::Nodes::kNone, look)
                   : play_outside(part.setup, part.scripts[script], nodes, look);
  }
  played.digest = digest.hex();
  return played;
}

bool Performer::play_ours(const Side& side, const Script& script, bool layers, const Look& look) {
  model_.engines().stop();
  const Graph& graph = model_.ours().graph();
  Player player(model_.ours(), *side.runtime, script, side.batch(), is_layer_output);
  ValueTap tap(player.session().plan(), is_layer_output);
  player.session().set_tap(layers ? &tap : nullptr);
  while (player.advance()) {
    if (player.rows().empty()) {
      continue;
    }
    Evaluation evaluation;
    for (const Node& node : graph.nodes()) {
      if (layers && is_layer_output(node)) {
        add_node(node,
                 tap.values(node, std::ssize(player.rows()), std::ssize(player.rows(kOutputs))),
                 false, player, pool_, evaluation);
      }
    }
    add_node(graph.nodes().back(), player.logits(), true, player, pool_, evaluation);
    if (!look(player, evaluation)) {
      return false;
    }
  }
  return true;
}

bool Performer::play_outside(const Setup& setup, const Script& script, Watch::Nodes nodes,
                             const Look& look) try {
  OutsidePlay play(model_.engine(setup), script, pool_, setup.batch(),
                   nodes != Watch::Nodes::kNone);
  play.session.set_watch({nodes});
  while (play.player.advance()) {
    if (!play.player.rows().empty() && !look(play.player, play.session.last())) {
      return false;
    }
  }
  return true;
} catch (const ProcessError& failure) {
  throw PartFailure(failure, setup);
}

Examination Performer::examine_ours(const Part& part, const Moment& moment) {
  model_.engines().stop();
  Model& model = model_.ours();
  const Side side = make_side(part.setup, kAnyTokens, options_);
  Player player(model, *side.runtime, part.scripts[moment.script], side.batch());
  while (player.move() < moment.move) {
    player.advance();
  }
  OracleWeights weights(model);
  NodeJudge judge(model.graph(), weights, pool_, options_.every_node);
  judge.start_evaluation(true);
  player.session().reevaluate(judge);
  Declarations declared;
  player.session().reevaluate(declared);
  if (const Judgement& judgement = judge.judgement(); !judgement.holds()) {
    const Node& node = *std::ranges::find(model.graph().nodes(), judgement.node, &Node::name);
    declared.rulings.push_back(
        {node.name(), std::string(name_of(node.op)), node.layer, "", judgement});
  }
  return {{}, declared.rulings};
}

std::vector<Examination> Performer::examine(const Part& part, std::span<const Moment> moments,
                                            std::span<const Examination> others) {
  std::vector<Examination> examined(moments.size());
  if (!part.setup.is_outside()) {
    examined.back() = examine_ours(part, moments.back());
    return examined;
  }
  std::vector<Operands> captured;
  try {
    captured = capture(model_.engine(part.setup), part.scripts, part.setup.batch(), moments, pool_);
  } catch (const ProcessError& failure) {
    throw PartFailure(failure, part.setup);
  }
  const Bench bench{model_.weights_of(description(part.setup)), &pool_, options_.every_node};
  for (size_t index = 0; index < moments.size(); ++index) {
    examined[index].rulings =
        rule_on(captured[index], bench, others.empty() ? nullptr : &others[index].operands);
    examined[index].operands = std::move(captured[index]);
  }
  return examined;
}

}  // namespace lockstep
