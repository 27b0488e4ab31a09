#include "harness/cases/entry_writer.h"

#include <algorithm>

#include "harness/setup/axes.h"
#include "harness/support/home.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

void add_question(const OpCase& question, const PathSpelling& spell, JsonObject& entry) {
  entry.add("op", question.record->op);
  if (question.stored) {
    entry.add("operands", spell(*question.stored));
  } else {
    JsonObject parameters;
    for (const Parameter& parameter : question.record->parameters) {
      const std::string& value = question.parameters.word(parameter.name);
      const bool is_word = parameter.kind == Parameter::Kind::kWord;
      parameters.add(parameter.name, RawJson{is_word ? json_quote(value) : value});
    }
    entry.add("parameters", parameters).add("tokens", question.tokens);
    entry.add("inputs", pattern_names()[static_cast<size_t>(question.pattern)]);
  }
  entry.add("layout", layout_names()[static_cast<size_t>(question.layout)]);
}

void add_input(const RandomSequences& input, const PathSpelling& /*spell*/, JsonObject& entry) {
  entry.add("sequences", input.lengths);
  if (input.interleaved) {
    entry.add("order", "interleaved");
  }
  if (input.sparse_outputs) {
    entry.add("outputs", "sparse");
  }
}

void add_input(const ChunkedInput& input, const PathSpelling& spell, JsonObject& entry) {
  std::error_code ignored;
  if (const auto* tokens = std::get_if<std::vector<Token>>(&input.content)) {
    entry.add("token_ids", *tokens);
  } else if (!fs::is_regular_file(input.name, ignored) || input.name.starts_with("/dev/")) {
    entry.add("prompt", std::get<std::string>(input.content));
  } else if (input.name != default_text()) {
    entry.add("text", spell(input.name));
    if (input.raw) {
      entry.add("raw_text", true);
    }
  }
  entry.add("chunk", input.chunk);
  if (input.chunks > 0) {
    entry.add("chunks", input.chunks);
  }
}

void add_input(const Scenario& scenario, const PathSpelling& /*spell*/, JsonObject& entry) {
  constexpr std::array kPromptKeys = {"prompt_tokens", "prompt", "token_ids"};
  entry.add("scenario", scenario.name());
  std::visit(
      [&](const auto& prompt) { entry.add(kPromptKeys.at(scenario.prompt.index()), prompt); },
      scenario.prompt);
  for (const auto& [key, count] :
       {std::pair("new_tokens", scenario.new_tokens), std::pair("requests", scenario.requests),
        std::pair("slots", scenario.slots), std::pair("shifts", scenario.shifts)}) {
    if (scenario.takes(key)) {
      entry.add(key, count);
    }
  }
  if (scenario.takes("sampling")) {
    const Sampling& sampling = scenario.sampling;
    JsonObject object;
    for (const auto& [key, value] :
         {std::pair("temperature", sampling.temperature), std::pair("top_p", sampling.top_p),
          std::pair("min_p", sampling.min_p)}) {
      object.add(key, RawJson{fmt::format("{}", value)});
    }
    entry.add("sampling", object.add("top_k", sampling.top_k).add("seed", sampling.seed));
  }
}

void add_question(const ModelCase& question, const PathSpelling& spell, JsonObject& entry) {
  entry.add("model", names_a_path(question.model) ? spell(question.model) : question.model);
  if (question.type) {
    entry.add("type", name_of(*question.type));
  }
  entry.add("kv_type", name_of(question.kv_type));
  std::visit([&](const auto& input) { add_input(input, spell, entry); }, question.input);
  if (const std::optional<Backward>& backward = question.backward) {
    entry.add("gradients", gradients_names()[static_cast<size_t>(backward->gradients)]);
    if (backward->steps > 0) {
      entry.add("steps", backward->steps);
      entry.add("learning_rate", RawJson{fmt::format("{}", backward->learning_rate)});
    }
  }
  entry.add("repeat", question.repeat);
  if (!question.is_scenario()) {
    entry.add("accuracy", question.accuracy);
  }
  entry.add("every_node", question.every_node);
}

}  // namespace

std::string full_path(const fs::path& path) {
  return fs::absolute(path).lexically_normal();
}

JsonObject write_entry(const Case& subject, const PathSpelling& spell) {
  JsonObject entry;
  entry.add("name", subject.name);
  std::visit([&](const auto& question) { add_question(question, spell, entry); }, subject.question);
  if (!subject.hashes.empty()) {
    entry.add("hashes", subject.hashes);
  }
  if (!subject.limits.empty()) {
    entry.add("limits", subject.limits);
  }
  return entry;
}

std::vector<JsonObject> write_grids(const Case& subject, const PathSpelling& spell) {
  std::vector<JsonObject> objects;
  for (const Grid& grid : subject.grids) {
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
    JsonObject& object = objects.emplace_back();
    for (const std::string& axis : names) {
      std::vector<RawJson> values;
      for (const std::string& word : lists[axis]) {
        const std::optional<int64_t> number =
            find_axis(axis).numeric ? parse_integer(word) : std::nullopt;
        values.push_back(
            {number ? to_json(*number) : json_quote(with_file_spelt(axis, word, {}, spell))});
      }
      if (!values.empty()) {
        object.add(axis, values.size() == 1 ? values.front() : RawJson{to_json(values)});
      }
    }
  }
  return objects;
}

}  // namespace lockstep
