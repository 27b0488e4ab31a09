#include "harness/check/shown_sections.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "engine/models/forward.h"
#include "harness/ops/record.h"
#include "harness/trace/difference.h"

namespace lockstep {
namespace {

/// By token. All are empty unless the trace has the node, at our width.
Rows rows_like(const ReferenceModel& model, const Trace& trace, const Node& node) {
  const auto found = std::ranges::find(trace.nodes, node.name(), &TracedNode::name);
  const bool fits = found != trace.nodes.end() && std::ssize(found->row(0)) == model.width_of(node);
  return fits ? rows_by_token(trace, *found) : Rows(trace.tokens.size());
}

/// The rows that a node has, from `first` on.
Rows own_rows(const ReferenceModel& model, const Node& node, const Rows& by_token, int64_t first) {
  Rows rows;
  for (const int64_t token : model.tokens_of(node)) {
    rows.push_back(token < first ? std::span<const float>{} : by_token[token]);
  }
  return rows;
}

bool is_blank(const Rows& rows) {
  return std::ranges::all_of(rows, &std::span<const float>::empty);
}

/// A cache that the section shares with an earlier layer is made of the engine's input to that
/// layer, and not of all that float64 would compute before it.
ShownSection with_shared_cache(const ReferenceModel& model, ShownSection shown,
                               const std::map<int, ShownSection>& whole) {
  Section& section = shown.section;
  const int first = section.from == nullptr ? 0 : section.from->layer + 1;
  int source = first;
  for (int layer = first; layer <= section.to->layer; ++layer) {
    source = std::min(source, model.model().layers()[layer].kv_source.value_or(source));
  }
  if (const auto before = whole.find(source - 1); source < first && before != whole.end()) {
    section.also_from = before->second.section.from;
    std::ranges::copy(before->second.input, std::back_inserter(shown.input));
  }
  return shown;
}

/// One token's values in a node of ours.
struct Expected {
  const Node* node;
  std::vector<float> truth;
  double rounding = 0;  ///< The relative error that the imitation has.
  bool is_confirmed = false;

  /// Relative. An engine may list a token's experts in any order.
  double distance(std::span<const float> values, int64_t parts) const {
    const size_t width = truth.size() / parts;
    double squares = 0;
    for (size_t ours = 0; ours < truth.size(); ours += width) {
      double nearest = HUGE_VAL;
      for (size_t theirs = 0; theirs < truth.size(); theirs += width) {
        nearest = std::min(nearest, compare<float>(values.subspan(theirs, width),
                                                   std::span(truth).subspan(ours, width))
                                        .relative);
      }
      squares += nearest * nearest;
    }
    return std::sqrt(squares / static_cast<double>(parts));
  }

  double cosine(std::span<const float> values) const {
    const auto dot = [](std::span<const float> a, std::span<const float> b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    return dot(values, truth) / std::sqrt(dot(values, values) * dot(truth, truth));
  }
};

std::vector<Expected> expected_values(const ReferenceModel& model, const ShownSection& shown,
                                      int64_t token, const oracle::Rounding& rounding) {
  const std::vector<float> input = shown.input_values(model);
  std::vector<Expected> all;
  const auto row_of = [&](const Node& node, const oracle::Array& output) {
    const std::vector<int64_t>& tokens = model.tokens_of(node);
    const int64_t row = std::ranges::find(tokens, token) - tokens.begin();
    if (row == std::ssize(tokens) || record_of(node.op).state_write) {
      return std::vector<float>{};
    }
    const auto first = output.values.begin() + row * model.width_of(node);
    return std::vector<float>(first, first + model.width_of(node));
  };
  model.run(shown.section, input, {.observe = [&](const Node& node, const oracle::Array& output) {
              all.push_back({&node, row_of(node, output)});
            }});
  auto next = all.begin();
  model.run(shown.section, input,
            {.imitation = oracle::Imitation(rounding, 1),
             .observe = [&](const Node& node, const oracle::Array& output) {
               next->rounding = compare<float>(row_of(node, output), next->truth).relative;
               ++next;
             }});
  return all;
}

/// A node that is right confirms all that it was computed from.
void confirm_inputs(const Graph& graph, std::vector<Expected>& all) {
  std::set<ValueId> confirmed;
  for (size_t index = all.size(); index-- > 0;) {
    Expected& expected = all[index];
    const Node& node = *expected.node;
    expected.is_confirmed =
        expected.is_confirmed || confirmed.contains(graph.value(node.output).root);
    for (const ValueId input : expected.is_confirmed ? node.inputs : std::vector<ValueId>{}) {
      confirmed.insert(graph.value(input).root);
    }
  }
}

/// Confirms the nodes of ours that these values are within rounding of.
bool confirm(const Graph& graph, std::span<const float> values, std::vector<Expected>& all) {
  bool matches = false;
  for (Expected& expected : all) {
    const Shape& shape = graph.value(expected.node->output).type.shape;
    const int64_t parts = expected.node->serves_experts() && shape.rank() == 3 ? shape[1] : 1;
    if (expected.truth.size() == values.size() &&
        expected.distance(values, parts) <= kRatioLimit * expected.rounding) {
      matches = expected.is_confirmed = true;
    }
  }
  return matches;
}

/// Whether the values are a wrong version of a node of ours, and not something that we lack.
bool stands_for_unconfirmed(const TracedNode& node, std::span<const float> values,
                            const std::vector<Expected>& all) {
  constexpr double kAlike = 0.3;
  return !all_finite(values) || std::ranges::any_of(all, [&](const Expected& expected) {
    const auto is_nearer = [&](const Expected& other) {
      return other.truth.size() == values.size() &&
             other.cosine(values) > expected.cosine(values) + kAlike;
    };
    return !expected.is_confirmed && expected.truth.size() == values.size() &&
           (expected.node->name() == node.name ||
            (expected.cosine(values) > kAlike && std::ranges::none_of(all, is_nearer)));
  });
}

}  // namespace

std::vector<float> ShownSection::input_values(const ReferenceModel& model) const {
  const int64_t width = section.from == nullptr ? 0 : model.width_of(*section.from);
  std::vector<float> values(input.size() * width);
  for (size_t token = 0; token < input.size(); ++token) {
    std::ranges::copy(input[token], values.begin() + static_cast<int64_t>(token) * width);
  }
  return values;
}

/// A node's rows are some of the trace's tokens, in their order.
Rows rows_by_token(const Trace& trace, const TracedNode& node) {
  const std::vector<TraceRow>& own = trace.rows_of(node);
  Rows rows(trace.tokens.size());
  const size_t count =
      node.values.size() == own.size() * node.row_shape.elements() ? own.size() : 0;
  for (size_t token = 0, row = 0; token < rows.size() && row < count; ++token) {
    if (own[row] == trace.tokens[token] && own[row].step == trace.tokens[token].step) {
      rows[token] = node.row(static_cast<int64_t>(row++));
    }
  }
  return rows;
}

std::vector<ShownSection> shown_layers(const ReferenceModel& model, const Trace& trace,
                                       int64_t first_checked) {
  const Node& logits = model.graph().nodes().back();
  std::vector<ShownSection> all;
  ShownSection next;
  std::map<int, ShownSection> whole;  // The layers that show every token.
  for (const Node& node : model.graph().nodes()) {
    if (node.role != kLayerOutputRole && &node != &logits) {
      continue;
    }
    const Rows rows = rows_like(model, trace, node);
    next.section.to = &node;
    next.output = own_rows(model, node, rows, first_checked);
    if (!is_blank(next.output) && (&node != &logits || next.section.from != nullptr)) {
      all.push_back(with_shared_cache(model, next, whole));
    }
    // Attention needs every token, and so does pooling. A decoder's head needs only the outputs.
    const ModelConfig& config = model.model().config();
    const bool is_last = node.layer + 1 == config.layers && !config.is_encoder();
    if (std::ranges::none_of(own_rows(model, is_last ? logits : node, rows, 0),
                             &std::span<const float>::empty)) {
      whole[node.layer] = next = {{&node}, own_rows(model, node, rows, 0)};
    }
  }
  return all;
}

std::optional<ShownSection> shown_logits(const ReferenceModel& model, const Trace& trace) {
  const Node& logits = model.graph().nodes().back();
  const Rows rows = own_rows(model, logits, rows_like(model, trace, logits), 0);
  return is_blank(rows) ? std::nullopt : std::optional(ShownSection{{nullptr, &logits}, {}, rows});
}

std::optional<Location> first_wrong_node(const ReferenceModel& model, const Trace& trace,
                                         const ShownSection& shown, int64_t token,
                                         const oracle::Rounding& rounding) {
  std::vector<Expected> all = expected_values(model, shown, token, rounding);
  std::vector<std::pair<const TracedNode*, std::span<const float>>> unmatched;
  for (const TracedNode& node : trace.nodes) {
    const std::span<const float> values = rows_by_token(trace, node)[token];
    if (node.layer == shown.section.to->layer && !values.empty() &&
        !confirm(model.graph(), values, all)) {
      unmatched.emplace_back(&node, values);
    }
  }
  confirm_inputs(model.graph(), all);
  for (const auto& [node, values] : unmatched) {
    if (stands_for_unconfirmed(*node, values, all)) {
      return node->location();
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
