#include "harness/outside/description.h"

#include <algorithm>

#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

Description::Words read_words(const std::optional<JsonValue>& object) {
  Description::Words words;
  if (object) {
    for (const std::string& key : object->keys()) {
      words[key] = (*object)[key].word();
    }
  }
  return words;
}

std::vector<std::string> read_list(const std::optional<JsonValue>& list) {
  std::vector<std::string> words;
  if (list) {
    for (const JsonValue& word : list->is_list() ? list->list() : list->one_or_more()) {
      words.push_back(word.word());
    }
  }
  return words;
}

std::set<std::string> read_set(const std::optional<JsonValue>& list) {
  const std::vector<std::string> words = read_list(list);
  return {words.begin(), words.end()};
}

}  // namespace

Description Description::read(const JsonValue& answer) {
  if (answer["protocol"].integer() != kProtocol) {
    answer["protocol"].refuse_as(
        fmt::format("{}, the protocol that this version speaks", kProtocol));
  }
  const std::string guarantee = answer["promise"].text();
  if (guarantee != "exact" && guarantee != "bounded") {
    answer["promise"].refuse_as(R"("exact" or "bounded")");
  }
  Description description{.exact = guarantee == "exact",
                          .facts = read_words(answer.find("facts")),
                          .switches = read_words(answer.find("switches")),
                          .needs = read_set(answer.find("needs")),
                          .has = read_set(answer.find("has"))};
  if (const std::optional<JsonValue> axes = answer.find("axes")) {
    for (const std::string& name : axes->keys()) {
      const JsonValue values = (*axes)[name];
      values.blame([&] { find_axis(name); });
      const std::vector<std::string> words = read_list(values);
      description.axes[name] = words.empty() ? "" : words.front();
      if (values.is_list()) {
        description.choices[name] = words;
      }
    }
  }
  for (const auto& entry : description.switches) {
    answer["switches"].blame([&] { Setup().set(entry.first, entry.second); });
  }
  return description;
}

bool Description::obeys(const std::string& axis) const {
  return axes.contains(axis) || axis == "batch" || axis == "engine" ||
         axis.starts_with(kVariablePrefix);
}

Setup Description::in_effect(const Setup& setup, int64_t tokens) const {
  Setup result = setup;
  for (const auto& [axis, value] : setup.choices()) {
    if (axis.starts_with(kOwnAxisPrefix) && !axes.contains(axis)) {
      std::vector<std::string> known = {"batch"};
      for (const auto& entry : axes) {
        known.push_back(entry.first);
      }
      refuse_unknown("axis of " + setup.engine_name(), axis, known);
    }
    if (choices.contains(axis) && std::ranges::count(choices.at(axis), value) == 0) {
      refuse_unknown("value of " + axis, value, choices.at(axis));
    }
    if (!obeys(axis) || (axis != "threads" && axes.contains(axis) && axes.at(axis) == value)) {
      result = result.without(axis);
    }
  }
  if (axes.contains("threads") && setup.get("threads").empty()) {
    const std::string& usual = axes.at("threads");
    result.set("threads", usual.empty() ? std::to_string(available_cores()) : usual);
  }
  return result.set("batch", std::to_string(std::min(setup.batch(), tokens)));
}

std::vector<std::string> Description::idle_choices(const Setup& setup) const {
  std::vector<std::string> idle;
  for (const auto& [axis, value] : setup.choices()) {
    if (!obeys(axis)) {
      idle.push_back(fmt::format("{}={}", axis, value));
    }
  }
  return idle;
}

Description::Words Description::values(const Setup& setup) const {
  const Setup filled = in_effect(setup, 1);
  Words words = axes;
  for (auto& [axis, value] : words) {
    value = filled.get(axis).empty() ? value : filled.get(axis);
  }
  words.erase("batch");
  return words;
}

}  // namespace lockstep
