// Goes through the graph a node at a time, all tokens at once, so that only live values are held.
// Each side runs each node on its own inputs, which must give the digests of its trace and shows
// how the difference grows. Both also run it on identical inputs, which shows whether it is a
// source.
#include <algorithm>

#include "engine/base/portable.h"
#include "engine/math/routing.h"
#include "engine/models/forward.h"
#include "harness/explain/steps.h"
#include "harness/ops/record.h"

namespace lockstep {
namespace {

/// What a side made of a node.
struct NodeOutput {
  OpResult alone;
  std::optional<Tensor> in_run;  ///< The whole run's output, where that is another.

  const Tensor& values() const { return in_run ? *in_run : alone.values; }
};

/// One side's way through the graph.
struct SideState {
  NodeValues values;  ///< The outputs that later nodes still read.
  std::vector<bool> finite;
  bool has_failed = false;
  int64_t fetches = 0;
  double fetch_seconds = 0;
};

std::span<const float> row_of(const Tensor& values, int64_t row) {
  const int64_t width = values.shape().width();
  return values.values<float>().subspan(row * width, width);
}

class Replayer {
 public:
  Replayer(ExplainContext& context, const Both<Side>& sides, const Both<const Trace*>& traces,
           std::span<const Violation> wrong)
      : context_(context),
        nodes_(context.nodes()),
        sides_(sides),
        traces_(traces),
        wrong_(wrong),
        last_reader_(nodes_.size()) {
    constexpr int64_t kWholeBudget = int64_t{1} << 29;
    budget_ = context.options.every_node || context.workload().op
                  ? kEveryValue
                  : kWholeBudget / std::ssize(nodes_);
    if (const std::optional<NodeDifference> first = first_difference(*traces[0], *traces[1])) {
      first_ = {first->node, first->first_row};
    }
    for (size_t node = 0; node < nodes_.size(); ++node) {
      for (const size_t read : context.reads(node)) {
        last_reader_[read] = node;
      }
    }
    states_.fill({NodeValues(nodes_.size()), std::vector<bool>(nodes_.size())});
    result_.nodes.resize(nodes_.size());
    result_.range.node = nodes_.front().name();
  }

  Replay run() && {
    for (node_ = 0; node_ < nodes_.size() && !result_.lost_at; ++node_) {
      context_.progress(0.3 + 0.5 * static_cast<double>(node_) / static_cast<double>(nodes_.size()),
                        "replaying " + nodes_[node_].name());
      visit();
    }
    result_.outputs = {states_[0].values.back(), states_[1].values.back()};
    if (first_ && !result_.first) {
      const auto [node, row] = *first_;
      result_.first = {node, {row}, fetch_instance(context_, sides_[0], node)};
    }
    return std::move(result_);
  }

 private:
  NodeFinding& finding() { return result_.nodes[node_]; }

  /// Null unless the current node is a router.
  auto route_row() const { return record_of(nodes_[node_].op).route_row; }

  /// With the current node's values that are known to be wrong.
  std::vector<Element> with_known(std::vector<Element> elements) const {
    const std::vector<TraceRow>& rows = traces_[0]->rows_of(traces_[0]->nodes[node_]);
    for (const Violation& violation : wrong_) {
      const Location& where = violation.location;
      const auto row = std::ranges::find_if(rows, [&](const TraceRow& token) {
        return token.sequence == where.sequence && token.position == where.position;
      });
      if (violation.check == CheckKind::kBound && where.node == nodes_[node_].name() &&
          row != rows.end()) {
        elements.push_back({row - rows.begin(), 0, violation.column});
      }
    }
    return elements;
  }

  bool has_finite_inputs(size_t side) const {
    return std::ranges::all_of(context_.reads(node_),
                               [&](size_t read) -> bool { return states_[side].finite[read]; });
  }

  /// The side whose inputs both get: a sound one, and else the slower, which then runs only once.
  size_t choose_base() const {
    const auto rank = [&](size_t side) {
      return std::tuple(!has_finite_inputs(side), states_[side].has_failed, sides_[side].batch());
    };
    return rank(1) < rank(0) ? 1 : 0;
  }

  void visit() {
    const size_t base = choose_base();
    const size_t other = 1 - base;
    const bool same_inputs = std::ranges::all_of(context_.reads(node_), [&](size_t read) {
      return states_[0].values[read] == states_[1].values[read];
    });
    Both<NodeOutput> outputs;
    {
      const OpInstance instance = context_.instance(node_, states_[base].values);
      outputs[base] = follow(instance, base);
      outputs[other] =
          same_inputs ? follow(instance, other) : NodeOutput{sides_[other].run_op(instance)};
      if (result_.lost_at) {
        return;
      }
      compare_on_same_inputs(instance, outputs, has_finite_inputs(base));
    }
    if (!same_inputs) {
      const OpInstance instance = context_.instance(node_, states_[other].values);
      outputs[other] = follow(instance, other);
      if (result_.lost_at) {
        return;
      }
      // Skip a side whose inputs are not finite, or that has already failed.
      if (has_finite_inputs(other) && !states_[other].has_failed) {
        OracleSample sample(
            instance, instance.width(), budget_ / 4,
            with_known(telling_differences(outputs[base].values(), outputs[other].values())),
            context_.pool());
        check(sample, outputs[other], other);
      }
    }
    advance(outputs);
  }

  /// Runs the node on a side's own inputs. If that is not what the trace has, another whole run
  /// fetches the output, while that is affordable. If it is not, or if that run leaves the trace
  /// too, the replay is lost.
  NodeOutput follow(const OpInstance& instance, size_t side) {
    constexpr int64_t kSureFetches = 2;
    constexpr double kFetchSeconds = 15;
    NodeOutput output{sides_[side].run_op(instance)};
    const std::vector<uint64_t>& expected = traces_[side]->nodes[node_].digests;
    if (expected.empty()) {
      return output;  // Fusion elided it. The last node of its group is held to the trace.
    }
    const std::vector<uint64_t> digests =
        row_digests(output.values().values<float>(), instance.width(), sides_[side].engine->pool());
    if (digests == expected) {
      return output;
    }
    if (!result_.unlike_run[side]) {
      const int64_t row = std::ranges::mismatch(digests, expected).in1 - digests.begin();
      result_.unlike_run[side] = {node_, {row}, instance};
    }
    SideState& state = states_[side];
    if (state.fetches++ >= kSureFetches && state.fetch_seconds > kFetchSeconds) {
      result_.lost_at = node_;
      return output;
    }
    const RecordedRun run = context_.fetch(sides_[side], {node_});
    state.fetch_seconds += nominal_seconds(context_.workload(), sides_[side]);
    result_.races[side] = first_difference(*traces_[side], run.trace);
    result_.lost_at = result_.races[side] ? node_ : result_.lost_at;
    output.in_run = tensor_of(run.trace.nodes[node_]);
    return output;
  }

  void compare_on_same_inputs(const OpInstance& instance, const Both<NodeOutput>& outputs,
                              bool is_checked) {
    const std::vector<Element> differences =
        telling_differences(outputs[0].values(), outputs[1].values());
    const Element first = differences.empty() ? Element{} : differences.front();
    if (first_ && node_ < first_->first && !differences.empty()) {
      first_ = {node_, first.row};  // Fusion kept it out of a trace.
    }
    const bool is_first = first_ && first_->first == node_;
    if (is_first) {
      result_.first = {node_, {first_->second, 0, first.column}, instance};
    }
    for (const size_t side : kSides) {
      finding().kernels[side] = outputs[side].alone.kernels.at(first.row);
      finding().downcasts[side] = outputs[side].alone.downcast.value_or(Downcast::kNone);
    }
    result_.values += outputs[0].values().shape().elements();
    if (!is_checked) {
      return;  // Nothing is guaranteed of what follows a NaN.
    }
    OracleSample sample(instance, instance.width(),
                        is_first ? std::max(budget_, kCloseLook) : budget_, with_known(differences),
                        context_.pool());
    result_.checked_values += sample.size();
    for (const size_t side : kSides) {
      check(sample, outputs[side], side);
    }
    if ((!differences.empty() || finding().is_faulty()) && roles_.insert(instance.role).second) {
      result_.examples.push_back({node_, first, instance});
    }
    if (differences.empty()) {
      return;
    }
    finding().source = true;
    finding().first_row = first.row;
    finding().own = difference_of(outputs[0].values(), outputs[1].values()).relative;
    finding().errors = {sample.error(outputs[0].values()), sample.error(outputs[1].values())};
    if (!finding().is_faulty()) {
      finding().stages = differing_stages(instance, sides_, first.row);
    }
  }

  void check(OracleSample& sample, const NodeOutput& output, size_t side) {
    NodeCheck found =
        output.in_run ? check_values(sample, *output.in_run, output.alone.downcast) : NodeCheck{};
    if (!found.failed()) {
      found = context_.checker.check(sample, output.alone, sides_[side]);
    }
    if (!found.failed()) {
      finding().precisions[side] = found.precision;
      return;
    }
    finding().faulty[side] = true;
    if (!result_.fault) {
      result_.fault = {node_, found.locate(sample.instance().width()),
                       found.random_instance ? *found.random_instance : sample.instance()};
      result_.failed_check = std::move(found);
    }
  }

  /// Experts' indices count as differing bits, but are left out of the relative difference.
  Difference difference_of(const Tensor& a, const Tensor& b) const {
    Difference difference = compare(b.values<float>(), a.values<float>());
    if (const auto parts = route_row()) {
      DifferenceMeter weights;
      for (int64_t row = 0; row < a.shape()[0]; ++row) {
        weights.add(parts(row_of(b, row)).weights, parts(row_of(a, row)).weights);
      }
      difference.relative = weights.result().relative;
    }
    return difference;
  }

  /// While the sides still hold the scores.
  void compare_routes(const Both<NodeOutput>& outputs) {
    RoutesReport& routes = result_.routes;
    for (int64_t row = 0; row < outputs[0].values().shape()[0]; ++row, ++routes.count) {
      const auto numbers = [&](size_t side) {
        return route_row()(row_of(outputs[side].values(), row)).experts;
      };
      if (std::ranges::equal(std::as_bytes(numbers(0)), std::as_bytes(numbers(1))) ||
          routes.changed++ > 0) {
        continue;
      }
      const auto choice = [&](size_t side) {
        const Tensor& scores = *states_[side].values[context_.reads(node_).front()];
        return route_choice(nodes_[node_].op, numbers(side), row_of(scores, row));
      };
      routes.first = {location_in(*traces_[0], node_, row), {choice(0), choice(1)}};
    }
  }

  /// Returns the first row that is not finite.
  std::optional<int64_t> measure_range(const Tensor& output) {
    const auto parts = route_row();
    std::optional<int64_t> first_bad;
    float largest = 0;
    for (int64_t row = 0; row < output.shape()[0]; ++row) {
      const std::span<const float> values = row_of(output, row);
      if (!first_bad && !all_finite(values)) {
        first_bad = row;
      }
      for (const float value : parts != nullptr ? parts(values).weights : values) {
        largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
      }
    }
    if (largest > result_.range.largest) {
      result_.range.largest = largest;
      result_.range.node = nodes_[node_].name();
    }
    return first_bad;
  }

  /// Takes in each side's own output, and lets go of those that nothing reads any more. Equal
  /// outputs are held once.
  void advance(Both<NodeOutput>& outputs) {
    if (route_row() != nullptr && !context_.workload().op) {
      compare_routes(outputs);
    }
    if (outputs[0].values().bytes() != outputs[1].values().bytes()) {
      const Difference difference = difference_of(outputs[0].values(), outputs[1].values());
      finding().differs = difference.differing > 0;
      finding().relative = difference.relative;
    }
    Both<std::optional<int64_t>> bad_rows;
    for (const size_t side : kSides) {
      SideState& state = states_[side];
      const bool is_shared = side == 1 && !finding().differs;
      NodeOutput& output = outputs[side];
      state.values[node_] = is_shared ? states_[0].values[node_]
                                      : std::make_shared<Tensor>(std::move(
                                            output.in_run ? *output.in_run : output.alone.values));
      bad_rows[side] = is_shared ? bad_rows[0] : measure_range(*state.values[node_]);
      state.finite[node_] = !bad_rows[side];
      state.has_failed = state.has_failed || finding().faulty[side];
      for (const size_t read : context_.reads(node_)) {
        if (last_reader_[read] == node_) {
          state.values[read].reset();
        }
      }
    }
    RangeReport& range = result_.range;
    if (const std::optional<int64_t> row = bad_rows[0] ? bad_rows[0] : bad_rows[1];
        row && !range.first_non_finite) {
      range.first_non_finite = location_in(*traces_[0], node_, *row);
      range.non_finite_sides = {bad_rows[0].has_value(), bad_rows[1].has_value()};
    }
  }

  ExplainContext& context_;
  const std::vector<Node>& nodes_;
  const Both<Side>& sides_;
  const Both<const Trace*>& traces_;
  std::span<const Violation> wrong_;
  std::vector<size_t> last_reader_;
  int64_t budget_ = 0;
  std::optional<std::pair<size_t, int64_t>> first_;  ///< The node and the row that differ first.

  size_t node_ = 0;
  Both<SideState> states_;
  std::set<std::string> roles_;  ///< Of the sources so far.
  Replay result_;
};

}  // namespace

Location location_in(const Trace& trace, size_t node, int64_t row) {
  return trace.nodes[node].location().at(trace.rows_of(trace.nodes[node])[row]);
}

Replay replay_graph(ExplainContext& context, const Both<Side>& sides,
                    const Both<const Trace*>& traces, std::span<const Violation> wrong) {
  return Replayer(context, sides, traces, wrong).run();
}

OpInstance fetch_instance(const ExplainContext& context, const Side& side, size_t node) {
  const std::vector<size_t> reads = context.reads(node);
  const Trace trace = context.fetch(side, reads).trace;
  NodeValues values(context.nodes().size());
  for (const size_t read : reads) {
    values[read] = std::make_shared<Tensor>(tensor_of(trace.nodes[read]));
  }
  return context.instance(node, values);
}

}  // namespace lockstep
