#include "harness/explain/place_rule.h"

#include <algorithm>
#include <map>
#include <optional>

#include <fmt/format.h>

#include "engine/base/strings.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

using Selectors = std::vector<std::string>;

/// `word`, an op or a role, with whichever layers it takes to select just the chosen nodes of those
/// that it names. Nothing if layers cannot tell them from the rest.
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

}  // namespace lockstep
