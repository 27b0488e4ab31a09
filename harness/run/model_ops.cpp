#include "harness/run/model_ops.h"

#include "engine/base/portable.h"
#include "harness/engines/workload.h"
#include "harness/run/cases/case_file.h"

namespace lockstep {
namespace {

/// Nothing if the instance only stands in for the node, as a product does for a gate.
std::optional<Json> entry_of(const CapturedNode& node) {
  constexpr int64_t kTokens = 512;
  constexpr int64_t kMostValues = int64_t{1} << 23;
  if (!node.instance || (name_of(node.instance->op) != node.location.op && !node.mixture)) {
    return std::nullopt;
  }
  const int64_t tokens = std::ssize(node.rows);
  const auto parameters_of = record_of(node.instance->op).parameters_of;
  if (parameters_of == nullptr) {
    return std::nullopt;
  }
  Parameters parameters = parameters_of(*node.instance, tokens);
  int64_t width = node.result.values.shape().elements() / tokens;
  if (const std::optional<CapturedNode::Mixture>& mixture = node.mixture) {
    parameters.set("experts", mixture->experts)
        .set("chosen", mixture->chosen)
        .set("input", mixture->has_own_inputs ? "own" : "shared");
    width *= mixture->chosen;
  }
  return Json{{"op", node.location.op},
              {"parameters", parameters.values},
              {"tokens", std::clamp<int64_t>(kMostValues / width, 2, kTokens)},
              {"sample", true}};
}

}  // namespace

ModelOps ops_of(const ModelName& name, const Setup& setup, Engines& engines) {
  constexpr int64_t kPrompt = 32;
  const std::unique_ptr<SharedModel> model = Engines::open_model(name, {&setup, 1});
  const std::vector<BatchToken> tokens(
      min64(kPrompt + 1, engines.info(*model, {&setup, 1}).context));
  const Script script = Script::of(tokens);
  const Workload workload{
      .model = model.get(),
      .script = std::make_shared<Script>(model->embeds() ? script.pooled() : script)};
  const Side side =
      engines.side(setup, workload.widest(), 1).with_batch(max64(std::ssize(tokens) - 1, 1));
  side.engine->require(Capability::kOperands);

  ModelOps ops;
  std::set<std::string> with_cases;  // Nodes.
  std::set<std::string> in_part;
  const auto visit = [&](const CapturedNode& node) {
    if (const std::optional<Json> entry = entry_of(node)) {
      const Case found =
          read_entry(JsonValue::parse(json_line(*entry), node.location.node), {}, {}).front();
      with_cases.insert(node.location.node);
      if (std::ranges::count(ops.cases, found.name, &Case::name) == 0) {
        ops.cases.push_back(found);
      }
    } else {
      in_part.insert(node.location.op);
    }
  };
  const auto capture = [&](const RunStep& step) {
    return Capture{.rows = {std::ssize(step.tokens) - 1}, .visit = visit};
  };
  const Trace trace =
      record(workload, side,
             {.watch = {.nodes = Watch::Nodes::kAll, .unfused = true}, .capture = capture})
          .trace;
  for (const TracedNode& node : trace.nodes) {
    ops.left_out.insert(node.op);
  }
  ops.left_out.erase("");
  for (const TracedNode& node : trace.nodes) {
    if (with_cases.contains(node.name) && ops.left_out.erase(node.op) > 0 &&
        in_part.contains(node.op)) {
      ops.left_out.insert("some of " + node.op);
    }
  }
  engines.stop();
  return ops;
}

}  // namespace lockstep
