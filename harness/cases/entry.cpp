#include "harness/cases/entry.h"

#include "harness/cases/model_entry.h"
#include "harness/cases/op_entry.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

/// The keys that ask something of every case of the entry.
std::vector<Case> with_demands(const JsonValue& entry, std::vector<Case> cases) {
  for (Case& subject : cases) {
    if (const std::optional<JsonValue> limits = entry.find("limits")) {
      subject.limits = read_limits(*limits, subject);
    }
    if (const std::optional<JsonValue> hashes = entry.find("hashes")) {
      hashes->allow_only({"model", "tokens"});
      for (const std::string& which : hashes->keys()) {
        subject.hashes[which] = (*hashes)[which].text();
      }
    }
    if (const std::optional<JsonValue> cost = entry.find("cost")) {
      const std::string word = cost->word();
      subject.cost = cost->blame([&] { return parse_real(word, 0); });
    }
  }
  return cases;
}

}  // namespace

std::vector<Case> read_entry(const JsonValue& entry, const std::filesystem::path& file,
                             const std::vector<std::string>& other_keys) {
  const auto allow = [&](std::vector<std::string> keys) {
    keys.insert(keys.end(), other_keys.begin(), other_keys.end());
    keys.insert(keys.end(), {"limits", "cost"});
    entry.allow_only(keys);
  };
  if (entry.find("op")) {
    allow({"name", "op", "parameters", "tokens", "inputs", "operands", "layout"});
    return with_demands(entry, op_entry(entry, file.parent_path()).cases(file));
  }
  if (!entry.find("model")) {
    entry.refuse_as(R"(a case with "op" or "model")");
  }
  if (entry.find("scenario")) {
    allow({"name", "model", "type", "kv_type", "scenario", "prompt", "token_ids", "prompt_tokens",
           "new_tokens", "requests", "slots", "shifts", "sampling", "repeat", "every_node",
           "hashes"});
  } else {
    allow({"name",  "model",         "type",   "kv_type",   "sequences",  "order",  "outputs",
           "text",  "raw_text",      "prompt", "token_ids", "chunk",      "chunks", "gradients",
           "steps", "learning_rate", "repeat", "accuracy",  "every_node", "hashes"});
  }
  return with_demands(entry, model_entry(entry, file.parent_path()).cases(file));
}

}  // namespace lockstep
