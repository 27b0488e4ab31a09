// Writes cases as entries of a case file.
#include <algorithm>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/run/cases/case_file.h"
#include "harness/setup/axes.h"
#include "harness/support/files.h"
#include "harness/support/home.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// With the few digits of the float, where a double would show 0.1F as 0.10000000149011612.
Json shortest(float value) {
  return Json::parse(fmt::format("{}", value));
}

void add_spec(const OpCase& spec, const PathSpelling& spell, Json& entry) {
  entry["op"] = spec.record->op;
  if (spec.stored) {
    entry["operands"] = spell(*spec.stored);
  } else {
    Json& parameters = entry["parameters"] = Json::object();
    for (const Parameter& parameter : spec.record->parameters) {
      const std::string& value = spec.parameters.word(parameter.name);
      const bool is_word = parameter.kind == Parameter::Kind::kWord;
      parameters[parameter.name] = is_word ? Json(value) : Json::parse(value);
    }
    entry["tokens"] = spec.tokens;
    entry["inputs"] = pattern_names()[static_cast<size_t>(spec.pattern)];
    if (spec.is_sampled) {
      entry["sample"] = true;
    }
  }
  entry["layout"] = layout_names()[static_cast<size_t>(spec.layout)];
}

void add_input(const RandomSequences& input, const PathSpelling& /*spell*/, Json& entry) {
  entry["sequences"] = input.lengths;
  if (input.interleaved) {
    entry["order"] = "interleaved";
  }
  if (input.sparse_outputs) {
    entry["outputs"] = "sparse";
  }
}

void add_input(const ChunkedInput& input, const PathSpelling& spell, Json& entry) {
  if (const auto* tokens = std::get_if<std::vector<Token>>(&input.content)) {
    entry["token_ids"] = *tokens;
  } else if (std::holds_alternative<std::vector<Prompt>>(input.content)) {
    entry["prompts"] = spell(input.name);
  } else if (!is_file(input.name) || input.name.starts_with("/dev/")) {
    entry["prompt"] = std::get<std::string>(input.content);
  } else if (input.name != default_text()) {
    entry["text"] = spell(input.name);
    if (input.raw) {
      entry["raw_text"] = true;
    }
  }
  if (!input.may_be_short) {
    entry["chunk"] = input.chunk;
  }
  if (input.chunks > 0) {
    entry["chunks"] = input.chunks;
  }
}

void add_input(const Scenario& scenario, const PathSpelling& /*spell*/, Json& entry) {
  constexpr std::array kPromptKeys = {"prompt_tokens", "prompt", "token_ids"};
  entry["scenario"] = scenario.name();
  std::visit([&](const auto& prompt) { entry[kPromptKeys.at(scenario.prompt.index())] = prompt; },
             scenario.prompt);
  for (const auto& [key, count] :
       {std::pair("new_tokens", scenario.new_tokens), std::pair("requests", scenario.requests),
        std::pair("slots", scenario.slots), std::pair("shifts", scenario.shifts),
        std::pair("drafts", scenario.drafts)}) {
    if (scenario.takes(key) && count > 0) {
      entry[key] = count;
    }
  }
  if (scenario.takes("sampling")) {
    const Sampling& sampling = scenario.sampling;
    entry["sampling"] = {{"temperature", shortest(sampling.temperature)},
                         {"top_p", shortest(sampling.top_p)},
                         {"min_p", shortest(sampling.min_p)},
                         {"top_k", sampling.top_k},
                         {"seed", sampling.seed}};
  }
}

void add_spec(const ModelCase& spec, const PathSpelling& spell, Json& entry) {
  entry["model"] = names_a_path(spec.model) ? spell(spec.model) : spec.model;
  if (spec.type) {
    entry["type"] = name_of(*spec.type);
  }
  entry["kv_type"] = name_of(spec.kv_type);
  std::visit([&](const auto& input) { add_input(input, spell, entry); }, spec.input);
  if (const std::optional<Backward>& backward = spec.backward) {
    entry["gradients"] = gradients_names()[static_cast<size_t>(backward->gradients)];
    if (backward->steps > 0) {
      entry["steps"] = backward->steps;
      entry["learning_rate"] = shortest(backward->learning_rate);
    }
  }
  entry["repeat"] = spec.repeat;
  if (!spec.is_scenario()) {
    entry["accuracy"] = spec.accuracy;
  }
  entry["every_node"] = spec.every_node;
}

}  // namespace

std::string full_path(const fs::path& path) {
  return fs::absolute(path).lexically_normal();
}

Json write_entry(const Case& test_case, const PathSpelling& spell) {
  Json entry;
  entry["name"] = test_case.name;
  std::visit([&](const auto& spec) { add_spec(spec, spell, entry); }, test_case.spec);
  if (!test_case.hashes.empty()) {
    entry["hashes"] = test_case.hashes;
  }
  if (!test_case.limits.empty()) {
    entry["limits"] = test_case.limits;
  }
  return entry;
}

Json write_grids(const Case& test_case, const PathSpelling& spell) {
  Json objects = Json::array();
  for (const Grid& grid : test_case.grids) {
    // A case file reads a missing backend as all of them, and a missing batch as the edges.
    std::map<std::string, std::vector<std::string>> lists = grid.lists();
    lists.try_emplace("backend", 1, Setup().get("backend"));
    if (!grid.has_our_engine()) {
      lists.erase("backend");
    }
    lists["batch"] = grid.batches();
    std::vector<std::string> names;
    std::ranges::transform(axes(), std::back_inserter(names),
                           [](const Axis& axis) { return std::string(axis.name); });
    std::ranges::copy_if(grid.listed_axes(), std::back_inserter(names), is_open_axis);
    Json& object = objects.emplace_back(Json::object());
    for (const std::string& axis : names) {
      Json values;
      for (const std::string& word : lists[axis]) {
        const std::optional<int64_t> number =
            find_axis(axis).numeric ? parse_integer(word) : std::nullopt;
        values.push_back(number ? Json(*number) : Json(with_file_spelt(axis, word, {}, spell)));
      }
      if (!values.empty()) {
        object[axis] = values.size() == 1 ? values.front() : values;
      }
    }
  }
  return objects;
}

std::string case_file_text(const Json& document) {
  return json_file(document, {"/cases", "/cases/0", "/cases/0/setups"});
}

void write_frozen(const Case& test_case) {
  const fs::path folder = fs::weakly_canonical(fs::absolute(test_case.file).parent_path());
  const PathSpelling from_file = [&](const fs::path& path) -> std::string {
    if (path.is_absolute()) {
      return path;
    }
    // The last step stays as it is: it may be a link that is meant to be pointed elsewhere.
    const fs::path whole = fs::absolute(path).lexically_normal();
    return (fs::weakly_canonical(whole.parent_path()) / whole.filename())
        .lexically_proximate(folder);
  };
  Json entry = write_entry(test_case, from_file);
  entry["setups"] = write_grids(test_case, from_file);
  write_file(test_case.file, case_file_text({{"format", 1}, {"cases", Json::array({entry})}}));
}

void replace_hash(const Case& test_case, const std::string& which, const std::string& fresh) {
  std::string text = read_file(test_case.file);
  const std::string stale = json_line(test_case.hashes.at(which));
  const size_t first = text.find(stale);
  if (first == std::string::npos && text.find(json_line(fresh)) != std::string::npos) {
    return;  // An entry with lists stands for several cases, and an earlier one has replaced it.
  }
  // Other cases of the file may have the same hash, and may not have been run.
  const size_t named = text.find(json_line(test_case.name));
  const size_t place = text.rfind(stale) == first ? first : text.find(stale, named);
  if (place == std::string::npos) {
    refuse("{}: cannot tell where the {} hash of {} stands; set it to \"{}\" by hand",
           test_case.file.string(), which, test_case.name, fresh);
  }
  write_file(test_case.file, text.replace(place, stale.size(), json_line(fresh)));
}

}  // namespace lockstep
