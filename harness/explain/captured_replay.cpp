// For an engine that runs single ops, but not our graph. Its captured nodes are run alone, at the
// batch sizes that they had. A node counts only if that gives the bits that it had in the run.
#include <algorithm>

#include "engine/base/strings.h"
#include "harness/explain/steps.h"

namespace lockstep {
namespace {

/// A node of one token, and where that token stood in the node's batch.
struct PlacedNode {
  CapturedNode node;
  int64_t tokens = 1;
  int64_t place = 0;
  int64_t later = 0;  ///< The tokens of its sequence that follow it in that batch.
};

/// The nodes of the batch that has `token`: all of that token's, or one `node` of every token.
std::vector<PlacedNode> capture_batch(const Workload& workload, const Side& side,
                                      const Location& token, const std::string& node = "",
                                      bool of_every_token = false) {
  std::vector<PlacedNode> nodes;
  bool is_done = false;
  const auto capture = [&](const RunStep& step) -> std::optional<Capture> {
    const std::vector<TraceRow>& rows = step.trace.tokens;
    const int64_t row = std::ranges::find_if(rows,
                                             [&](const TraceRow& one) {
                                               return one.sequence == token.sequence &&
                                                      one.position == token.position;
                                             }) -
                        rows.begin();
    is_done = row < std::ssize(rows);
    const auto visit = [&](CapturedNode captured) {
      const auto traced =
          std::ranges::find(step.trace.nodes, captured.location.node, &TracedNode::name);
      if (captured.instance && traced != step.trace.nodes.end()) {
        const std::vector<TraceRow>& batch = step.trace.rows_of(*traced);
        const int64_t place = std::ranges::find(batch, captured.rows.front()) - batch.begin();
        const int64_t later = std::ranges::count_if(batch, [&](const TraceRow& one) {
          return one.sequence == token.sequence && one.position > token.position;
        });
        nodes.push_back({std::move(captured), std::ssize(batch), place, later});
      }
    };
    return is_done ? std::optional(Capture{
                         of_every_token ? index_range(0, std::ssize(rows)) : std::vector{row},
                         false, node, visit})
                   : std::nullopt;
  };
  RunRequest request;
  request.watch.nodes = Watch::Nodes::kAll;
  request.capture = capture;
  request.on_step = [&](const RunStep& /*step*/) { return !is_done; };
  run(workload, side, request);
  return nodes;
}

/// A batch in which every token is this one.
OpInstance repeated(const OpInstance& token, int64_t tokens) {
  std::vector<int64_t> rows(tokens * token.rows());
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    rows[row] = row % token.rows();
  }
  return with_rows(token, rows);
}

/// What a side makes of one token's instance at the place of another node. Nothing if it cannot run
/// it. A recurrent instance has the earlier tokens of its batch already.
std::optional<OpResult> replay(const OpInstance& token, const PlacedNode& where,
                               const Side& side) try {
  const int64_t rows = token.rows();
  if (is_recurrent(token.op)) {
    return side.with_batch(std::min(where.tokens, rows)).run_op(token);
  }
  return side.with_batch(where.tokens * rows)
      .run_op(repeated(token, where.tokens))
      .of_rows(index_range(where.place * rows, rows));
} catch (const Unsupported&) {
  return std::nullopt;
} catch (const EngineFailure&) {
  return std::nullopt;
}

/// The nodes of one role and one shape, for which the first stands.
struct NodeGroup {
  Both<const PlacedNode*> first{};
  std::vector<int64_t> layers;
  int64_t nodes = 0;
  Both<std::optional<OpResult>>
      results;  ///< On the shared inputs, where the replay can be believed.

  /// Whose inputs both sides get: side A's, or the recurrent node that has more tokens.
  const CapturedNode& shared() const {
    return first[first[1]->node.instance->rows() > first[0]->node.instance->rows() ? 1 : 0]->node;
  }
};

std::vector<NodeGroup> groups_of(const Both<std::vector<PlacedNode>>& nodes) {
  const auto key = [](const PlacedNode& placed) {
    return std::tuple(role_of(placed.node.location), placed.node.location.op,
                      placed.node.input_types);
  };
  std::vector<NodeGroup> groups;
  for (const PlacedNode& a : nodes[0]) {
    const auto b = std::ranges::find(nodes[1], a.node.location.node, [](const PlacedNode& placed) {
      return placed.node.location.node;
    });
    if (b == nodes[1].end() ||
        (b->node.output_type != a.node.output_type && !is_recurrent(a.node.instance->op))) {
      continue;
    }
    auto group = std::ranges::find_if(
        groups, [&](const NodeGroup& known) { return key(*known.first[0]) == key(a); });
    group = group == groups.end() ? groups.insert(group, {.first = {&a, &*b}}) : group;
    ++group->nodes;
    if (const int layer = a.node.location.layer;
        layer != kNoLayer && std::ranges::count(group->layers, layer) == 0) {
      group->layers.push_back(layer);
    }
  }
  return groups;
}

void replay_on(size_t index, const Side& side, NodeGroup& group) {
  const PlacedNode& own = *group.first[index];
  std::optional<OpResult> result = replay(*own.node.instance, own, side);
  if (result && result->values.bytes() == own.node.result.values.bytes()) {
    const CapturedNode& shared = group.shared();
    group.results[index] = shared.inputs_digest == own.node.inputs_digest
                               ? result
                               : replay(*shared.instance, own, side);
  }
}

std::optional<SourceGroup> as_source(const NodeGroup& group, const Both<const OpResult*>& results,
                                     Checker& checker) {
  const Difference own =
      compare(results[1]->values.values<float>(), results[0]->values.values<float>());
  if (own.differing == 0) {
    return std::nullopt;
  }
  const CapturedNode& node = group.shared();
  SourceGroup source{.role = role_of(node.location),
                     .op = node.location.op,
                     .layers = group.layers,
                     .nodes = group.nodes,
                     .relative = own.relative};
  OracleSample sample(*node.instance, node.instance->width(), 0,
                      telling_differences(results[0]->values, results[1]->values), checker.pool(),
                      &checker.weights());
  Both<NodeCheck> checks;
  for (const size_t side : kSides) {
    checks[side] = check_values(sample, results[side]->values, std::nullopt);
    const std::optional<oracle::Precision> precision = checks[side].precision;
    source.kernels[side] = precision ? name_of(*precision) : "";
    source.errors[side] = sample.error(results[side]->values);
  }
  source.kind = kind_of_difference(checks[0].failed() || checks[1].failed(),
                                   checks[0].precision && checks[1].precision,
                                   checks[0].precision == checks[1].precision);
  return source;
}

/// With its real neighbours, if they share all its other operands; and else with copies of itself.
OpInstance whole_batch(const Workload& workload, const Side& side, const Location& where,
                       const PlacedNode& own) {
  const CapturedNode& node = own.node;
  if (is_recurrent(node.instance->op)) {
    // The last token's instance has all the tokens before it.
    Location last = where;
    last.position += static_cast<int32_t>(own.later);
    const std::vector<PlacedNode> whole = capture_batch(workload, side, last, where.node);
    const bool has_own =
        !whole.empty() && whole[0].node.instance->rows() == node.instance->rows() + own.later;
    return *(has_own ? whole[0].node : node).instance;
  }
  std::vector<const OpInstance*> tokens;
  const bool has_own_operands = node.cells[0] || node.cells[1] || node.mixture;
  const std::vector<PlacedNode> all = has_own_operands
                                          ? std::vector<PlacedNode>{}
                                          : capture_batch(workload, side, where, where.node, true);
  for (const PlacedNode& placed : all) {
    if (placed.node.input_types == node.input_types) {
      tokens.push_back(placed.node.instance.get());
    }
  }
  return std::ssize(tokens) == own.tokens ? joined(tokens) : repeated(*node.instance, own.tokens);
}

}  // namespace

void replay_captured_nodes(ExplainContext& context, const Both<Side>& sides, const Location& token,
                           Explanation& explanation) {
  context.progress(0.75, "running the nodes alone");
  const Both<std::vector<PlacedNode>> nodes = {capture_batch(context.workload(), sides[0], token),
                                               capture_batch(context.workload(), sides[1], token)};
  std::vector<NodeGroup> groups = groups_of(nodes);
  for (const size_t side : {1, 0}) {
    for (NodeGroup& group : groups) {
      replay_on(side, sides[side], group);
    }
  }
  std::set<std::string> left_out;
  for (const NodeGroup& group : groups) {
    const auto& [a, b] = group.results;
    const Location& location = group.first[0]->node.location;
    if (!a || !b) {
      left_out.insert(location.op);
    } else if (const std::optional<SourceGroup> source =
                   as_source(group, {&*a, &*b}, context.checker)) {
      std::vector<SourceGroup>& sources = explanation.sources;
      const auto known = std::ranges::find_if(sources, [&](const SourceGroup& one) {
        return one.role == source->role && one.op == source->op && one.nodes == 1;
      });
      (known == sources.end() ? sources.emplace_back() : *known) = *source;
    }
  }
  if (!left_out.empty()) {
    explanation.not_checked.push_back(fmt::format(
        "later sources among the nodes of {}, which do not give the run's bits when they run alone",
        join({left_out.begin(), left_out.end()})));
  }
}

void study_captured_node(ExplainContext& context, Both<Side> sides, const CauseReport& cause,
                         Explanation& explanation) {
  const bool is_bug = explanation.verdict == Verdict::kBug;
  const size_t lead = (is_bug ? cause.sides[1] : sides[1].batch() >= sides[0].batch()) ? 1 : 0;
  const std::vector<PlacedNode> found =
      capture_batch(context.workload(), sides[lead], cause.location, cause.location.node);
  if (found.empty()) {
    return;
  }
  const OpInstance& own = *found[0].node.instance;
  const int64_t rows = is_recurrent(own.op) ? 1 : own.rows();  // Of one token.
  Suspect suspect{0,
                  {is_recurrent(own.op) ? own.rows() - 1 : found[0].place * rows},
                  whole_batch(context.workload(), sides[lead], cause.location, found[0])};
  suspect.instance.role = role_of(cause.location);
  suspect.instance.layer = cause.location.layer;
  if (different_engines(sides)) {
    sides[1 - lead] = sides[lead].with_batch(1);
  }
  for (Side& side : sides) {
    side = side.with_batch(std::min(side.batch() * rows, suspect.instance.rows()));
  }
  const std::optional<Element> element =
      find_symptom({suspect, explanation.verdict, lead}, sides, context.checker);
  if (!element) {
    explanation.not_checked.push_back(fmt::format(
        "the order of summation and a reproducer, since {} does not show this when it runs alone",
        cause.location.node));
    return;
  }
  suspect.element = *element;
  if (!is_bug && !found[0].node.mixture) {
    explanation.orders = orders_of(context, sides, suspect, {});
  }
  if (explanation.orders) {
    explanation.orders->node = cause.location.node;
  }
  if (explanation.captured) {
    explanation.captured->has_node_alone = true;
  }
  if (const std::optional<std::filesystem::path>& folder = context.options.folder) {
    explanation.reproducer =
        write_reproducer(context, sides, {suspect, explanation.verdict, lead}, {}, *folder);
  }
}

}  // namespace lockstep
