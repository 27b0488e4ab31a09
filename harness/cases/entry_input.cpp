#include "harness/cases/entry_input.h"

#include "engine/base/strings.h"
#include "harness/cases/entry_values.h"
#include "harness/support/home.h"
#include "harness/support/text_file.h"

namespace lockstep {

RandomSequences read_sequences(const JsonValue& entry, std::string& stem) {
  refuse_keys(entry, {"text", "prompt", "token_ids", "chunk", "chunks"},
              "does not go with \"sequences\"");
  RandomSequences input;
  std::vector<std::string> words;
  for (const JsonValue& length : entry["sequences"].one_or_more()) {
    words.push_back(std::to_string(input.lengths.emplace_back(count_of(length, 1))));
  }
  stem += "/sequences=" + join(words, "+");
  return input;
}

ChunkedInput read_content(const JsonValue& entry, const std::filesystem::path& folder,
                          std::string& stem) {
  if (const std::optional<JsonValue> ids = entry.find("token_ids")) {
    refuse_keys(entry, {"text", "prompt"}, "does not go with \"token_ids\"");
    std::vector<Token> tokens;
    for (const JsonValue& id : ids->list()) {
      tokens.push_back(static_cast<Token>(count_of(id, 0)));
    }
    stem += "/token_ids";
    return {"token_ids", tokens};
  }
  if (const std::optional<JsonValue> prompt = entry.find("prompt")) {
    refuse_keys(entry, {"text"}, "does not go with \"prompt\"");
    stem += "/prompt";
    return {"prompt", prompt->text()};
  }
  ChunkedInput input{.name = default_text()};
  if (const std::optional<JsonValue> text = entry.find("text")) {
    input.name = folder / text->text();
    stem += "/" + std::filesystem::path(input.name).filename().string();
  }
  input.raw = entry.find("raw_text") && entry["raw_text"].flag();
  input.content = entry.blame([&] { return read_text_file(input.name, input.raw); });
  return input;
}

ChunkedInput read_text(const JsonValue& entry, const std::filesystem::path& folder,
                       std::string& stem) {
  refuse_keys(entry, {"order", "outputs"}, "goes only with \"sequences\"");
  ChunkedInput input = read_content(entry, folder, stem);
  for (const auto& [key, field] :
       {std::pair("chunk", &input.chunk), std::pair("chunks", &input.chunks)}) {
    if (const std::optional<JsonValue> value = entry.find(key)) {
      *field = count_of(*value, field == &input.chunk ? 3 : 1);
      stem += fmt::format("/{}={}", key, *field);
    }
  }
  return input;
}

}  // namespace lockstep
