// Reads a file of prompts, one to a line.
#include <limits>

#include "engine/base/strings.h"
#include "engine/formats/json.h"
#include "harness/run/cases/case.h"
#include "harness/support/files.h"

namespace lockstep {
namespace {

JsonValue content_of(const JsonValue& line) {
  if (line.is_text() || line.is_list()) {
    return line;
  }
  // Token ids come first, since they say exactly what was run.
  for (const char* key : {"tokens", "prompt_token_ids", "input_ids", "prompt", "text"}) {
    if (const std::optional<JsonValue> content = line.find(key);
        content && (content->is_text() || content->is_list())) {
      return *content;
    }
  }
  line.reject(line.find("messages")
                  ? R"("messages" need a chat template; apply it, and give the result as "prompt")"
                  : R"(expected a "prompt", a "text" or a list of "tokens"; --raw-text reads the )"
                    "file as plain text");
}

std::vector<Token> without_padding(const std::vector<Token>& tokens, const JsonValue& mask) {
  const std::vector<JsonValue> marks = mask.list();
  if (marks.size() != tokens.size()) {
    mask.reject("expected a 0 or a 1 for each token");
  }
  std::vector<Token> kept;
  for (size_t index = 0; index < tokens.size(); ++index) {
    if (marks[index].integer() != 0) {
      kept.push_back(tokens[index]);
    }
  }
  return kept;
}

}  // namespace

Prompt read_prompt(const JsonValue& line, int64_t number) {
  const JsonValue content = content_of(line);
  if (content.is_text()) {
    return {number, content.text()};
  }
  std::vector<Token> tokens;
  content.for_each_element([&](const JsonValue& id) {
    if (id.integer() < 0 || id.integer() > std::numeric_limits<Token>::max()) {
      id.refuse_as("a token id");
    }
    tokens.push_back(static_cast<Token>(id.integer()));
  });
  const std::optional<JsonValue> mask = line.is_list() ? std::nullopt : line.find("attention_mask");
  return {number, mask ? without_padding(tokens, *mask) : tokens};
}

bool is_json_lines(const std::filesystem::path& file) {
  const std::string ending = lowercase(file.extension().string());
  return ending == ".jsonl" || ending == ".ndjson";
}

std::vector<Prompt> read_prompts(const std::filesystem::path& file) {
  std::vector<Prompt> prompts;
  int64_t number = 0;
  for (const std::string& line : split(read_text_file(file, false), '\n')) {
    ++number;
    if (line.find_first_not_of(" \t\r") != std::string::npos) {
      const std::string place = fmt::format("{}: line {}", file.string(), number);
      prompts.push_back(read_prompt(JsonValue::parse(line, place), number));
    }
  }
  if (prompts.empty()) {
    refuse("{}: there are no prompts in it", file.string());
  }
  return prompts;
}

}  // namespace lockstep
