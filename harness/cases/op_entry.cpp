#include "harness/cases/op_entry.h"

#include "harness/records/stored.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

Expansion<OpCase> with_parameters(const JsonValue& entry, const Record& record) {
  OpCase first{.record = &record};
  std::vector<std::string> names;
  for (const Parameter& parameter : record.parameters) {
    first.parameters.values[parameter.name] = parameter.normalise(parameter.fallback);
    names.push_back(parameter.name);
  }
  Expansion expansion(entry, std::string(record.op), first);
  if (const std::optional<JsonValue> given = entry.find("parameters")) {
    given->allow_only(names);
    for (const Parameter& parameter : record.parameters) {
      expansion.vary(given->find(parameter.name), [&](OpCase& question, const std::string& word) {
        const std::string& value = question.parameters.values[parameter.name] =
            parameter.normalise(word);
        return parameter.kind == Parameter::Kind::kWord
                   ? value
                   : fmt::format("{}={}", parameter.name, value);
      });
    }
  }
  return expansion;
}

Expansion<OpCase> with_operands(const JsonValue& entry, const Record& record,
                                const std::filesystem::path& folder) {
  refuse_keys(entry, {"parameters", "tokens", "inputs"}, "does not go with \"operands\"");
  const std::filesystem::path file = folder / entry["operands"].text();
  const StoredProblem stored = entry["operands"].blame([&] { return read_problem(file); });
  if (name_of(stored.problem.op) != record.op) {
    refuse("{}: {} holds the operands of {}, not of {}", entry["operands"].place(), file.string(),
           name_of(stored.problem.op), record.op);
  }
  return {entry, fmt::format("{}/{}", record.op, file.stem().string()),
          OpCase{.record = &record,
                 .tokens = tokens_of(stored.problem),
                 .stored = file,
                 .stored_random = stored.random}};
}

}  // namespace

Expansion<OpCase> op_entry(const JsonValue& entry, const std::filesystem::path& folder) {
  const std::string op = entry["op"].text();
  const Record& record = entry["op"].blame([&]() -> const Record& { return find_record(op); });
  Expansion expansion = entry.find("operands") ? with_operands(entry, record, folder)
                                               : with_parameters(entry, record);
  expansion.vary(entry.find("tokens"), [](OpCase& question, const std::string& word) {
    question.tokens = parse_count(word, 1, kMostEntryCount);
    return fmt::format("tokens={}", question.tokens);
  });
  expansion.vary(entry.find("inputs"), [](OpCase& question, const std::string& word) {
    question.pattern = static_cast<Pattern>(index_among("kind of inputs", word, pattern_names()));
    return lowercase(word);
  });
  expansion.vary(entry.find("layout"), [](OpCase& question, const std::string& word) {
    question.layout = static_cast<Layout>(index_among("layout", word, layout_names()));
    return lowercase(word);
  });
  return expansion;
}

}  // namespace lockstep
