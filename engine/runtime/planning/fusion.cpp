// Finds the runs of steps that fused_ops.h describes. Only neighbours are fused, so no node moves.
#include <algorithm>
#include <span>

#include "engine/runtime/fused_ops.h"
#include "engine/runtime/planning/passes.h"

namespace lockstep {
namespace {

struct Group {
  std::string_view op;
  size_t steps;
  std::vector<Argument> inputs;
};

using Steps = std::span<const Step>;

template <typename Concrete>
bool is(Steps steps, size_t index) {
  return index < steps.size() && std::holds_alternative<Concrete>(steps[index].node->op);
}

/// Whether input `input` of step `reader` is the very output of step `writer`, and no view of it.
bool reads(Steps steps, size_t reader, size_t input, size_t writer) {
  return steps[reader].node->inputs[input] == steps[writer].node->output;
}

/// Takes in the next step, if it is a `Binary` of the group's result and something else.
template <typename Binary>
bool extend(Group& group, Steps steps) {
  const size_t next = group.steps;
  if (!is<Binary>(steps, next) ||
      reads(steps, next, 0, next - 1) == reads(steps, next, 1, next - 1)) {
    return false;
  }
  group.inputs.push_back(steps[next].inputs[reads(steps, next, 0, next - 1) ? 1 : 0]);
  ++group.steps;
  return true;
}

/// The groups that could start with the first of `steps`, from the longest.
std::vector<Group> candidates(Steps steps) {
  std::vector<Group> groups;
  Group group{.steps = 1, .inputs = steps[0].inputs};
  if (is<RmsNorm>(steps, 0) || is<LayerNorm>(steps, 0)) {
    group.op = fused::kScaledNorm;
    if (extend<Mul>(group, steps)) {
      groups.push_back(group);
      if (extend<Add>(group, steps)) {
        groups.push_back(group);
      }
    }
  } else if (is<Silu>(steps, 0) && extend<Mul>(group, steps)) {
    group.op = fused::kGate;
    groups.push_back(group);
  } else if (is<Matmul>(steps, 0) && is<Matmul>(steps, 1) && is<Silu>(steps, 2) &&
             is<Mul>(steps, 3)) {
    if (steps[0].node->inputs[1] == steps[1].node->inputs[1] && reads(steps, 2, 0, 0) &&
        reads(steps, 3, 0, 2) && reads(steps, 3, 1, 1)) {
      group.inputs.push_back(steps[1].inputs[0]);
      groups.push_back({fused::kGatedMatmul, 4, group.inputs});
    }
  } else if (is<Matmul>(steps, 0)) {
    group.op = fused::kMatmulAdd;
    while (group.steps < 3 && extend<Add>(group, steps)) {
      groups.push_back(group);
    }
  }
  std::ranges::reverse(groups);
  return groups;
}

class Fuser {
 public:
  Fuser(Plan& plan, Runtime& runtime, const NodeFilter& kept)
      : plan_(plan), graph_(*plan.graph), runtime_(runtime), kept_(kept) {
    for (const Node& node : graph_.nodes()) {
      readers_[node.output] = 0;
      for (const ValueId input : node.inputs) {
        ++readers_[graph_.value(input).root];
      }
    }
    for (const ValueId output : graph_.outputs()) {
      ++readers_[graph_.value(output).root];
    }
  }

  void fuse(Segment& segment) {
    for (size_t first = 0; first < segment.steps.size(); ++first) {
      const std::span<Step> rest = std::span(segment.steps).subspan(first);
      for (const Group& group : candidates(rest)) {
        if (attempt(group, rest.first(group.steps), *segment.device)) {
          first += group.steps - 1;
          break;
        }
      }
    }
  }

 private:
  /// A fused kernel has the bits of exact ones, so it can stand in for no other.
  bool may_replace(const Step& step, const Step& last) const {
    const auto replaceable = [&](const Kernel* kernel) {
      return kernel->guarantee == Guarantee::kExact &&
             kernel->name != runtime_.options().forced_kernel;
    };
    const bool may_vanish = readers_.at(step.node->output) == 1 && !(kept_ && kept_(*step.node));
    const auto shape_of = [&](const Step& any) { return graph_.value(any.node->output).type; };
    return step.kind == Step::Kind::kWhole && step.backend == last.backend &&
           shape_of(step) == shape_of(last) && (&step == &last || may_vanish) &&
           std::ranges::all_of(step.dispatch.kernels(), replaceable);
  }

  bool attempt(const Group& group, std::span<Step> steps, Device& device) {
    if (!std::ranges::all_of(steps,
                             [&](const Step& step) { return may_replace(step, steps.back()); })) {
      return false;
    }
    Step last = steps.back();
    Fusion& fusion = last.fusion.emplace(Fusion{steps.front().node, group.inputs});
    const std::optional<Dispatch> dispatch =
        Dispatch::find(*last.backend, group.op, plan_.fused_call(last, plan_.capacity));
    if (!dispatch) {
      return false;
    }
    fusion.dispatch = *dispatch;
    for (Step& step : steps) {
      step.fusion = fusion;
      step.elided = &step != &steps.back();
    }
    steps.back().scratch_bytes =
        std::max(last.scratch_bytes, most_scratch(plan_, last, runtime_.stream(device)));
    return true;
  }

  Plan& plan_;
  const Graph& graph_;
  Runtime& runtime_;
  const NodeFilter& kept_;
  std::map<ValueId, int> readers_;
};

}  // namespace

void fuse_steps(Plan& plan, Runtime& runtime, const NodeFilter& kept) {
  Fuser fuser(plan, runtime, kept);
  for (Segment& segment : plan.segments) {
    fuser.fuse(segment);
  }
}

}  // namespace lockstep
