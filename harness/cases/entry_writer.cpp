#include "harness/cases/entry_writer.h"

#include "harness/support/home.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string full_path(const fs::path& path) {
  return fs::absolute(path).lexically_normal();
}

void add_question(const OpCase& question, JsonObject& entry) {
  entry.add("op", question.record->op);
  if (question.stored) {
    entry.add("operands", full_path(*question.stored));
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

void add_input(const RandomSequences& input, JsonObject& entry) {
  entry.add("sequences", input.lengths)
      .add("order", input.interleaved ? "interleaved" : "packed")
      .add("outputs", input.sparse_outputs ? "sparse" : "all");
}

void add_input(const ChunkedInput& input, JsonObject& entry) {
  std::error_code ignored;
  if (const auto* tokens = std::get_if<std::vector<Token>>(&input.content)) {
    entry.add("token_ids", *tokens);
  } else if (!fs::is_regular_file(input.name, ignored) || input.name.starts_with("/dev/")) {
    entry.add("prompt", std::get<std::string>(input.content));
  } else if (input.name != default_text()) {
    entry.add("text", full_path(input.name));
  }
  entry.add("chunk", input.chunk);
  if (input.chunks > 0) {
    entry.add("chunks", input.chunks);
  }
}

void add_question(const ModelCase& question, JsonObject& entry) {
  entry.add("model", names_a_path(question.model) ? full_path(question.model) : question.model);
  if (question.type) {
    entry.add("type", name_of(*question.type));
  }
  entry.add("kv_type", name_of(question.kv_type));
  std::visit([&](const auto& input) { add_input(input, entry); }, question.input);
  entry.add("repeat", question.repeat)
      .add("accuracy", question.accuracy)
      .add("every_node", question.every_node);
}

}  // namespace

JsonObject write_entry(const Case& subject) {
  JsonObject entry;
  entry.add("name", subject.name);
  std::visit([&](const auto& question) { add_question(question, entry); }, subject.question);
  return entry;
}

}  // namespace lockstep
