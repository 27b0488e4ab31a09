// Finds `place` rules that move the sources of a difference to exact kernels, and tries them.
#include <algorithm>

#include "engine/base/strings.h"
#include "engine/runtime/placement.h"
#include "harness/explain/steps.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

using Selectors = std::vector<std::string>;

/// `word`, an op or a role, with whichever layers it takes to select just the chosen nodes of those
/// that it names. Nothing if layers cannot tell the chosen nodes from the others.
std::optional<Selectors> select(const std::vector<Node>& nodes, const std::vector<bool>& chosen,
                                const std::string& word) {
  std::map<int64_t, bool> by_layer;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const Node& node = nodes[index];
    if ((node.role == word || name_of(node.op) == word) &&
        by_layer.emplace(node.layer, chosen[index]).first->second != chosen[index]) {
      return std::nullopt;
    }
  }
  std::vector<int64_t> layers;
  for (const auto& [layer, is_chosen] : by_layer) {
    if (is_chosen) {
      layers.push_back(layer);
    }
  }
  if (layers.size() == by_layer.size()) {
    return Selectors{word};
  }
  if (!layers.empty() && layers.front() == kNoLayer) {
    return std::nullopt;
  }
  Selectors selectors;
  for (const std::string& range : ranges_of(layers)) {
    selectors.push_back(fmt::format("{}@{}", word, range));
  }
  return selectors;
}

void add_once(std::vector<std::string>& words, const std::string& word) {
  if (std::ranges::find(words, word) == words.end()) {
    words.push_back(word);
  }
}

class WorkaroundTrial {
 public:
  WorkaroundTrial(ExplainContext& context, const Both<Side>& sides, const Replay& replay)
      : context_(context), nodes_(context.nodes()), sides_(sides), replay_(replay) {
    for (const NodeFinding& finding : replay.nodes) {
      moved_.push_back(finding.source || finding.is_faulty());
    }
  }

  /// Without a `backend`, each side takes the exact sibling of the one that it has.
  std::optional<Workaround> attempt(const std::optional<std::string>& backend) {
    // With the sources moved, later nodes see other inputs, and one that agreed by luck may not.
    constexpr int kMostRounds = 6;
    Workaround trial;
    for (int round = 0; round < kMostRounds; ++round) {
      for (const size_t side : kSides) {
        trial.rules[side] = rules_for(sides_[side], backend);
        placed_[side] = with_rules(sides_[side], trial.rules[side]);
        trial.sides[side] = {placed_[side].setup, !trial.rules[side].empty()};
      }
      if (trial.place().empty()) {
        return std::nullopt;
      }
      const std::optional<NodeDifference> left = run_both();
      trial.nodes = std::ranges::count(moved_, true);
      trial.works = !left && !still_faulty();
      if (trial.works || !move_more(left ? left->node : next_suspect())) {
        break;
      }
    }
    return trial;
  }

  /// Of the last attempt.
  void add_costs(Workaround& trial, const Both<double>& seconds) const {
    for (const size_t side : kSides) {
      Workaround::Cost& cost = trial.sides[side];
      cost.seconds_before = seconds[side];
      cost.seconds_after = cost.changed ? time_of(placed_[side]) : seconds[side];
      const Accuracy before = accuracy_of(sides_[side]);
      const Accuracy after = cost.changed ? accuracy_of(placed_[side]) : before;
      cost.error_before = before.error;
      cost.error_after = after.error;
      trial.brings_int8 = trial.brings_int8 || (after.int8 && !before.int8);
    }
    const std::shared_ptr<const Tensor>& before = replay_.outputs[1];
    if (context_.workload().has_logits() && trial.sides[1].changed && before) {
      trial.kl_mean =
          context_
              .compare_logits({before->values<float>(), trace_.nodes.back().values}, trace_.outputs)
              .kl_mean();
    }
  }

 private:
  struct Accuracy {
    double error = 0;  ///< The RMS, over one source of each role, of the error against float64.
    bool int8 = false;
  };

  std::string rules_for(const Side& side, std::optional<std::string> backend) const {
    std::vector<bool> chosen(nodes_.size());
    for (size_t node = 0; node < nodes_.size(); ++node) {
      const Backend& current = side.engine->backend_for(nodes_[node]);
      if (moved_[node] && !backend && current.guarantee == Guarantee::kBounded) {
        backend = current.exact_sibling;
      }
    }
    for (size_t node = 0; backend && node < nodes_.size(); ++node) {
      chosen[node] = moved_[node] && side.engine->backend_for(nodes_[node]).name != *backend;
    }
    return place_rules_for(nodes_, chosen, backend.value_or(""));
  }

  Side with_rules(const Side& side, const std::string& rules) const {
    if (rules.empty()) {
      return side;
    }
    // An earlier rule stays unless the new ones take all its nodes.
    const Placement added(rules);
    const Placement earlier(side.setup.get("place"));
    std::string place;
    for (const PlaceRule& rule : earlier.rules()) {
      const bool overruled = std::ranges::all_of(nodes_, [&](const Node& node) {
        const auto takes_it = [&](const PlaceRule& later) { return later.matches(node); };
        return !rule.matches(node) || std::ranges::any_of(added.rules(), takes_it);
      });
      place += overruled ? "" : rule.text + "/";
    }
    return context_.side(Setup(side.setup).set("place", place + rules));
  }

  /// Side A stops at its first difference.
  std::optional<NodeDifference> run_both() {
    trace_ = context_.fetch(placed_[1], {nodes_.size() - 1}).trace;
    TraceComparator comparator;
    comparator.against(trace_);
    run(context_.workload(), placed_[0],
        {.watch = {Watch::Nodes::kAll},
         .on_step = [&](const RunStep& step) { return !comparator.add(step.trace); }});
    return comparator.first();
  }

  /// Two sides that are both NaN agree, and are still wrong.
  bool still_faulty() const {
    const std::optional<Suspect>& fault = replay_.fault;
    const bool ends_in_nan =
        !context_.workload().op &&
        std::ranges::any_of(trace_.nodes.back().values, [](float y) { return std::isnan(y); });
    return fault &&
           (ends_in_nan || context_.checker.fails(fault->instance, fault->element, placed_[1]));
  }

  /// Where the sides agree and are still wrong: a node that a library still runs, or else the
  /// fault's.
  size_t next_suspect() const {
    for (size_t node = 0; node < nodes_.size(); ++node) {
      const std::vector<Kernel>& kernels = placed_[1].engine->backend_for(nodes_[node]).kernels;
      const auto kernel =
          std::ranges::find(kernels, trace_.nodes[node].kernels.at(0), &Kernel::name);
      if (!moved_[node] && kernel != kernels.end() && kernel->guarantee == Guarantee::kBounded) {
        return node;
      }
    }
    return replay_.fault ? replay_.fault->node : 0;
  }

  /// Moves the nodes of this one's role. A NaN hides the nodes after it from the replay, so after a
  /// fault it moves the nodes of its op. Returns whether any is new.
  bool move_more(size_t index) {
    const Node& like = nodes_[index];
    const std::vector<bool> before = moved_;
    for (size_t node = 0; node < nodes_.size(); ++node) {
      const bool alike = replay_.fault ? nodes_[node].op.index() == like.op.index()
                                       : nodes_[node].role == like.role;
      moved_[node] = moved_[node] || alike;
    }
    return moved_ != before;
  }

  /// The fastest of a few plain runs, as for the sides themselves.
  double time_of(const Side& side) const {
    constexpr int kRuns = 5;
    constexpr double kSeconds = 1;
    double fastest = HUGE_VAL;
    double spent = 0;
    for (int index = 0; index < kRuns && spent < kSeconds; ++index) {
      const double seconds = run(context_.workload(), side, {}).seconds;
      fastest = std::min(fastest, seconds);
      spent += seconds;
    }
    return fastest;
  }

  Accuracy accuracy_of(const Side& side) const {
    constexpr int64_t kBudget = int64_t{1} << 22;
    Accuracy result;
    double squares = 0;
    for (const Suspect& example : replay_.examples) {
      const OpInstance& instance = example.instance;
      const OpResult alone = side.run_op(instance);
      const double error = OracleSample(instance, instance.width(), kBudget, {}, context_.pool())
                               .error(alone.values);
      result.int8 = result.int8 || alone.downcast == Downcast::kInt8Activations;
      squares += error * error / static_cast<double>(replay_.examples.size());
    }
    result.error = std::sqrt(squares);
    return result;
  }

  ExplainContext& context_;
  const std::vector<Node>& nodes_;
  const Both<Side>& sides_;
  const Replay& replay_;
  std::vector<bool> moved_;
  Both<Side> placed_;  ///< The sides with their new rules.
  Trace trace_;        ///< Of side B with its new rules.
};

bool is_exact_here(const ExplainContext& context, const std::string& backend) {
  try {
    return context.side(Setup().set("backend", backend)).engine->description().exact;
  } catch (const Unavailable&) {
    return false;
  }
}

}  // namespace

std::string place_rules_for(const std::vector<Node>& nodes, const std::vector<bool>& chosen,
                            const std::string& backend) {
  std::vector<std::string> ops;
  std::map<std::string, std::vector<std::string>> roles;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (chosen[index]) {
      const std::string op(name_of(nodes[index].op));
      add_once(ops, op);
      add_once(roles[op], nodes[index].role);
    }
  }
  std::vector<std::string> rules;
  for (const std::string& op : ops) {
    Selectors by_role;
    for (const std::string& role : roles[op]) {
      std::ranges::copy(select(nodes, chosen, role).value_or(Selectors{role}),
                        std::back_inserter(by_role));
    }
    const std::optional<Selectors> by_op = select(nodes, chosen, op);
    for (const std::string& selector : by_op && by_op->size() < by_role.size() ? *by_op : by_role) {
      rules.push_back(fmt::format("{}:{}", selector, backend));
    }
  }
  return join(rules, "/");
}

std::optional<Workaround> find_workaround(ExplainContext& context, const Both<Side>& sides,
                                          const Replay& replay, const Both<double>& seconds) {
  std::vector<std::optional<std::string>> backends = {std::nullopt};
  std::ranges::copy(context.options.registry->names(), std::back_inserter(backends));
  std::optional<Workaround> first;
  for (const std::optional<std::string>& backend : backends) {
    if (backend && !is_exact_here(context, *backend)) {
      continue;
    }
    WorkaroundTrial trial(context, sides, replay);
    std::optional<Workaround> result = trial.attempt(backend);
    if (result && result->works) {
      trial.add_costs(*result, seconds);
      return result;
    }
    first = first ? first : result;
  }
  return first;
}

}  // namespace lockstep
