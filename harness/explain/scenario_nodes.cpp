#include "harness/explain/scenario_nodes.h"

#include "engine/runtime/transfer.h"
#include "harness/trace/tracer.h"

namespace lockstep {
namespace {

bool any_node(const Node& /*node*/) {
  return true;
}

/// Plays a script and traces it into `run`, for as long as `proceed` says so after an evaluation.
void trace_script(Model& model, const Script& script, const Side& side, TracedRun& run,
                  const std::function<bool(const Player&)>& proceed) {
  Player player(model, *side.runtime, script, side.batch(), any_node);
  const std::unique_ptr<TraceTap> tap = make_trace_tap(player.session().plan(), *side.runtime, run);
  player.session().set_tap(tap.get());
  while (player.advance()) {
    if (!player.rows().empty()) {
      tap->collect(std::ssize(player.rows()), std::ssize(player.rows(kOutputs)));
      if (!proceed(player)) {
        return;
      }
    }
  }
}

class OperandTaker final : public Observer {
 public:
  OperandTaker(const Model& model, const Node& node) : model_(model), node_(node) {}

  void before(const Node& node, const Kernel& /*kernel*/, const KernelCall& call) override {
    for (size_t index = operands_.size(); &node == &node_ && index < node.inputs.size(); ++index) {
      operands_.push_back(operand(node.inputs[index], call.inputs[index], *call.stream));
    }
  }

  void after(const Node& /*node*/, const Kernel& /*kernel*/, const KernelCall& /*call*/) override {}

  std::vector<Operand> take() && { return std::move(operands_); }

 private:
  Operand operand(ValueId id, const TensorView& view, Stream& stream) const {
    using enum Operand::Kind;
    const Graph& graph = model_.graph();
    const Value& root = graph.root_of(id);
    if (root.origin == Origin::kWeight) {
      const TensorSource& source = model_.source().tensors.at(root.name);
      Tensor weight(source.type);
      source.read_rows(0, source.type.shape.rows(), weight.data());
      return {kWeight, std::move(weight)};
    }
    if (root.origin == Origin::kState) {
      return {view.has_dense_rows() ? kShared : kKeyCache, download(view, stream)};
    }
    return {graph.value(id).type.shape[0] == graph.rows_of(node_) ? kPerToken : kShared,
            download(view, stream), view.is_contiguous() ? 0 : view.strides[0]};
  }

  const Model& model_;
  const Node& node_;
  std::vector<Operand> operands_;
};

}  // namespace

std::optional<ScenarioSpot> first_departure(Model& model, const Scripts& scripts,
                                            const Both<Side>& sides) {
  TracedRun plain;
  std::vector<Token> completion;
  for (const Script& script : scripts.plain) {
    trace_script(model, script, sides[0], plain, [&](const Player& player) {
      completion = player.completions().empty() ? completion : player.completions().begin()->second;
      return true;
    });
  }
  TracedRun eventful;
  std::optional<ScenarioSpot> first;
  trace_script(model, scripts.eventful, sides[1], eventful, [&](const Player& player) {
    for (size_t index = 0; index < eventful.trace.nodes.size(); ++index) {
      TracedNode& node = eventful.trace.nodes[index];
      const std::span<const ScriptToken> rows = player.rows(node.per_output ? kOutputs : kTokens);
      const std::vector<uint64_t>& expected = plain.trace.nodes[index].digests;
      for (size_t row = 0; row < rows.size(); ++row) {
        const ScriptToken& token = rows[row];
        if (player.has_counterpart(token, completion) &&
            node.digests.at(row) != expected.at(node.per_output ? token.output_row : token.row)) {
          first = {&model.graph().nodes()[index], player.move(), token,
                   player.occasion(token.slot)};
          return false;
        }
      }
      node.digests.clear();  // Only one evaluation's are held.
    }
    return true;
  });
  return first;
}

Specimen take_specimen(Model& model, const Script& script, const Side& side, int64_t move,
                       const Node& node) {
  Player player(model, *side.runtime, script, side.batch());
  while (player.move() < move && player.advance()) {
  }
  OperandTaker taker(model, node);
  player.session().reevaluate(taker);
  Specimen specimen{{{node.op, std::move(taker).take(), node.role, node.layer, node.depth}}};
  for (const ScriptToken& token : player.rows(model.graph().rows_of(node))) {
    specimen.rows.push_back({&node, move, token, player.occasion(token.slot)});
    specimen.companies.push_back(player.company(token.slot));
  }
  return specimen;
}

}  // namespace lockstep
