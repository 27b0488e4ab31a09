#include "engine/runtime/placement.h"

#include <algorithm>
#include <set>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

[[noreturn]] void refuse_rule(const std::string& text) {
  refuse(
      "rule \"{}\" is not of the form OP_OR_ROLE[@FIRST[-LAST]]:BACKEND, as in attention@0-3:cpu",
      printable(text));
}

PlaceRule parse_rule(const std::string& text) {
  const std::vector<std::string> sides = split(text, ':');
  const std::vector<std::string> nodes = split(sides[0], '@');
  if (sides.size() != 2 || sides[0].empty() || sides[1].empty() || nodes.size() > 2) {
    refuse_rule(text);
  }
  PlaceRule rule{.text = text, .selector = nodes[0], .backend = sides[1]};
  if (nodes.size() == 2) {
    const std::vector<std::string> ends = split(nodes[1], '-');
    const std::optional<int64_t> first = parse_integer(ends.front());
    const std::optional<int64_t> last = parse_integer(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last) {
      refuse_rule(text);
    }
    rule.first_layer = *first;
    rule.last_layer = *last;
  }
  return rule;
}

}  // namespace

bool PlaceRule::matches(const Node& node) const {
  const bool selected = selector.empty() || selector == node.role || selector == name_of(node.op);
  return selected && node.layer >= first_layer && node.layer <= last_layer;
}

Placement::Placement(std::string_view rules) {
  if (!rules.empty()) {
    for (const std::string& text : split(rules, '/')) {
      rules_.push_back(parse_rule(text));
    }
  }
}

const std::string& Placement::backend_for(const Node& node, const std::string& fallback) const {
  const auto found = std::find_if(rules_.rbegin(), rules_.rend(),
                                  [&](const PlaceRule& rule) { return rule.matches(node); });
  return found == rules_.rend() ? fallback : found->backend;
}

void Placement::check_against(const Graph& graph) const {
  for (const PlaceRule& rule : rules_) {
    if (std::ranges::any_of(graph.nodes(), [&](const Node& node) { return rule.matches(node); })) {
      continue;
    }
    std::set<std::string> words;
    int layers = 0;
    for (const Node& node : graph.nodes()) {
      words.insert({node.role, std::string(name_of(node.op))});
      layers = std::max(layers, node.layer + 1);
    }
    if (!rule.selector.empty() && !words.contains(rule.selector)) {
      refuse_unknown("op or role", rule.selector, {words.begin(), words.end()});
    }
    refuse("rule \"{}\" matches no node of this model, whose layers are 0 to {}", rule.text,
           layers - 1);
  }
}

}  // namespace lockstep
