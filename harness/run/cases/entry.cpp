// Reads one entry of a case file.
#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/strings.h"
#include "engine/formats/json.h"
#include "harness/ops/stored.h"
#include "harness/run/cases/case.h"
#include "harness/run/cases/case_file.h"
#include "harness/setup/axes.h"
#include "harness/support/files.h"
#include "harness/support/home.h"
#include "harness/support/text.h"

namespace lockstep {
namespace {

constexpr int64_t kMostEntryCount = 1 << 24;

bool is_control(char letter) {
  return static_cast<unsigned char>(letter) < ' ' || letter == 0x7F;
}

std::optional<std::string> given_name(const JsonValue& entry) {
  const std::optional<JsonValue> name = entry.find("name");
  if (!name) {
    return std::nullopt;
  }
  if (name->text().empty() || std::ranges::any_of(name->text(), is_control)) {
    name->refuse_as("a name without control characters");
  }
  return name->text();
}

int64_t count_of(const JsonValue& value, int64_t smallest) {
  const std::string word = value.word();
  return value.blame([&] { return parse_count(word, smallest, kMostEntryCount); });
}

/// Whatever the word's case. An unknown one is refused as a `what`.
size_t index_among(std::string_view what, const std::string& word,
                   const std::vector<std::string>& known) {
  const auto found = std::ranges::find(known, lowercase(word));
  if (found == known.end()) {
    refuse_unknown(what, word, known);
  }
  return found - known.begin();
}

/// Refuses the first of `keys` that the entry has.
void refuse_keys(const JsonValue& entry, const std::vector<std::string>& keys,
                 std::string_view why) {
  for (const std::string& key : keys) {
    if (entry.find(key)) {
      refuse("{}: {}", entry[key].place(), why);
    }
  }
}

/// The cases of an entry so far. Each key that may be a list multiplies them, and extends their
/// names.
template <typename Request>
class Expansion {
 public:
  /// Applies a value to a spec, and returns its part of the name.
  using Setter = std::function<std::string(Request&, const std::string& word)>;

  Expansion(const JsonValue& entry, const std::string& stem, Request first) {
    const std::optional<std::string> name = given_name(entry);
    named_ = name.has_value();
    variants_.push_back({name.value_or(stem), std::move(first)});
  }

  void vary(const std::optional<JsonValue>& values, const Setter& set) {
    if (!values) {
      return;
    }
    const std::vector<JsonValue> list = values->one_or_more();
    if (variants_.size() * list.size() > kMostCases) {
      refuse("{}: the lists make more than {} cases", values->place(), with_commas(kMostCases));
    }
    std::vector<Variant> product;
    for (const Variant& variant : variants_) {
      for (const JsonValue& value : list) {
        Variant& next = product.emplace_back(variant);
        const std::string word = value.word();
        const std::string part = value.blame([&] { return set(next.spec, word); });
        next.name += named_ && !values->is_list() ? "" : "/" + part;
      }
    }
    variants_ = std::move(product);
  }

  std::vector<Case> cases(const std::filesystem::path& file) const {
    std::vector<Case> result;
    result.reserve(variants_.size());
    for (const Variant& variant : variants_) {
      result.push_back({variant.name, file, variant.spec});
    }
    return result;
  }

 private:
  static constexpr size_t kMostCases = 10'000;

  struct Variant {
    std::string name;
    Request spec;
  };
  std::vector<Variant> variants_;
  bool named_;
};

/// Each reader of an input adds its part of the case's name to `stem`.
RandomSequences read_sequences(const JsonValue& entry, std::string& stem) {
  refuse_keys(entry, {"text", "prompt", "prompts", "token_ids", "chunk", "chunks"},
              "does not go with \"sequences\"");
  RandomSequences input;
  std::vector<std::string> words;
  for (const JsonValue& length : entry["sequences"].one_or_more()) {
    words.push_back(std::to_string(input.lengths.emplace_back(count_of(length, 1))));
  }
  stem += "/sequences=" + join(words, "+");
  return input;
}

/// Token ids, a prompt, or a file of text or prompts, whose path is relative to `folder`.
ChunkedInput read_content(const JsonValue& entry, const std::filesystem::path& folder,
                          std::string& stem) {
  if (const std::optional<JsonValue> prompts = entry.find("prompts")) {
    refuse_keys(entry, {"text", "prompt", "token_ids"}, "does not go with \"prompts\"");
    const std::filesystem::path file = folder / with_home_spelt(prompts->text());
    stem += "/" + file.filename().string();
    return {file, entry.blame([&] { return read_prompts(file); })};
  }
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
    input.name = folder / with_home_spelt(text->text());
    stem += "/" + std::filesystem::path(input.name).filename().string();
  }
  input.raw = entry.find("raw_text") && entry["raw_text"].flag();
  input.content = entry.blame([&] { return read_text_file(input.name, input.raw); });
  return input;
}

/// The same, and how it is cut into chunks.
ChunkedInput read_text(const JsonValue& entry, const std::filesystem::path& folder,
                       std::string& stem) {
  refuse_keys(entry, {"order", "outputs"}, "goes only with \"sequences\"");
  ChunkedInput input = read_content(entry, folder, stem);
  input.may_be_short = !entry.find("chunk");
  for (const auto& [key, field] :
       {std::pair("chunk", &input.chunk), std::pair("chunks", &input.chunks)}) {
    if (const std::optional<JsonValue> value = entry.find(key)) {
      *field = count_of(*value, field == &input.chunk ? 3 : 1);
      stem += fmt::format("/{}={}", key, *field);
    }
  }
  return input;
}

constexpr int64_t kMostSlots = 1024;

Sampling read_sampling(const JsonValue& json) {
  json.allow_only({"temperature", "top_k", "top_p", "min_p", "seed"});
  Sampling sampling;
  for (const auto& [key, field] :
       {std::pair("temperature", &sampling.temperature), std::pair("top_p", &sampling.top_p),
        std::pair("min_p", &sampling.min_p)}) {
    if (const std::optional<JsonValue> value = json.find(key)) {
      const std::string word = value->word();
      *field = static_cast<float>(value->blame([&] { return parse_real(word, 0); }));
    }
  }
  sampling.top_k = json.find("top_k") ? count_of(json["top_k"], 0) : 0;
  sampling.seed = json.find("seed") ? count_of(json["seed"], 0) : 0;
  json.blame([&] { check_sampling(sampling); });
  if (!json.find("temperature")) {
    refuse_keys(json, {"top_k", "top_p", "min_p", "seed"},
                "has no effect without a \"temperature\"");
  }
  return sampling;
}

/// Adds the scenario's parts of the name to `stem`.
Scenario read_scenario(const JsonValue& entry, std::string& stem) {
  const std::string kind = entry["scenario"].text();
  Scenario scenario = usual_scenario(static_cast<Scenario::Kind>(
      entry["scenario"].blame([&] { return index_among("scenario", kind, scenario_names()); })));
  stem = fmt::format("{}/{}", scenario.name(), stem);
  for (const std::string& key : entry.keys()) {
    if (!scenario.takes(key)) {
      refuse("{}: does not go with the scenario \"{}\"", entry[key].place(), scenario.name());
    }
  }
  if (entry.find("prompt") || entry.find("token_ids")) {
    refuse_keys(entry, {"prompt_tokens"}, "does not go with a prompt that is given");
    const ChunkedInput input = read_content(entry, {}, stem);
    if (const auto* text = std::get_if<std::string>(&input.content)) {
      scenario.prompt = *text;
    } else {
      scenario.prompt = std::get<std::vector<Token>>(input.content);
    }
  }
  if (const std::optional<JsonValue> sampling = entry.find("sampling")) {
    scenario.sampling = read_sampling(*sampling);
    stem += scenario.sampling.temperature > 0 ? "/sampled" : "";
  }
  return scenario;
}

void vary_scenario(const JsonValue& entry, Expansion<ModelCase>& expansion) {
  expansion.vary(entry.find("prompt_tokens"), [](ModelCase& spec, const std::string& word) {
    const int64_t count = parse_count(word, 2, kMostEntryCount);
    std::get<Scenario>(spec.input).prompt = count;
    return fmt::format("prompt_tokens={}", count);
  });
  for (const auto& count :
       {std::pair("new_tokens", &Scenario::new_tokens), std::pair("requests", &Scenario::requests),
        std::pair("slots", &Scenario::slots), std::pair("shifts", &Scenario::shifts),
        std::pair("drafts", &Scenario::drafts)}) {
    expansion.vary(entry.find(count.first), [&](ModelCase& spec, const std::string& word) {
      int64_t& field = std::get<Scenario>(spec.input).*count.second;
      // One slot would leave a request without neighbours.
      field = count.second == &Scenario::slots ? parse_count(word, 2, kMostSlots)
                                               : parse_count(word, 1, kMostEntryCount);
      return fmt::format("{}={}", count.first, field);
    });
  }
}

constexpr int64_t kMostSteps = 100'000;

void vary_backward(const JsonValue& entry, Expansion<ModelCase>& expansion) {
  if (!entry.find("gradients")) {
    refuse_keys(entry, {"steps"}, "goes only with \"gradients\"");
  } else {
    refuse_keys(entry, {"order", "outputs"}, "does not go with \"gradients\"");
  }
  if (!entry.find("steps")) {
    refuse_keys(entry, {"learning_rate"}, "goes only with \"steps\"");
  }
  expansion.vary(entry.find("gradients"), [](ModelCase& spec, const std::string& word) {
    spec.backward = {static_cast<GradientsOf>(index_among("gradients", word, gradients_names()))};
    return lowercase(word);
  });
  expansion.vary(entry.find("steps"), [](ModelCase& spec, const std::string& word) {
    if (!spec.backward || spec.backward->gradients != GradientsOf::kWeights) {
      refuse("steps need the gradients of \"weights\"");
    }
    spec.backward->steps = parse_count(word, 1, kMostSteps);
    return fmt::format("steps={}", spec.backward->steps);
  });
  expansion.vary(entry.find("learning_rate"), [](ModelCase& spec, const std::string& word) {
    Backward backward = spec.backward.value_or(Backward{});
    if (parse_real(word, 0) > std::numeric_limits<float>::max()) {
      refuse("{} is past the range of F32", word);
    }
    backward.learning_rate = static_cast<float>(parse_real(word, 0));
    spec.backward = backward;
    return fmt::format("learning_rate={}", backward.learning_rate);
  });
}

ModelCase read_model(const JsonValue& entry, const std::filesystem::path& folder,
                     std::string& stem) {
  const std::string model = entry["model"].text();
  ModelCase spec{.model = names_a_path(model) ? (folder / with_home_spelt(model)).string() : model};
  stem = entry.find("gradients") ? "gradients/" + model : model;
  if (entry.find("scenario")) {
    spec.input = read_scenario(entry, stem);
    spec.accuracy = false;
  } else if (entry.find("sequences")) {
    spec.input = read_sequences(entry, stem);
  } else {
    spec.input = read_text(entry, folder, stem);
  }
  for (const auto& [key, field] :
       {std::pair("repeat", &spec.repeat), std::pair("accuracy", &spec.accuracy),
        std::pair("every_node", &spec.every_node)}) {
    if (const std::optional<JsonValue> value = entry.find(key)) {
      *field = value->flag();
    }
  }
  return spec;
}

/// An entry with the key "model". Its paths are relative to `folder`.
Expansion<ModelCase> model_entry(const JsonValue& entry, const std::filesystem::path& folder) {
  if (!entry.find("text")) {
    refuse_keys(entry, {"raw_text"}, "goes only with \"text\"");
  }
  std::string stem;
  ModelCase first = read_model(entry, folder, stem);
  Expansion expansion(entry, stem, std::move(first));
  vary_scenario(entry, expansion);
  vary_backward(entry, expansion);
  expansion.vary(entry.find("order"), [](ModelCase& spec, const std::string& word) {
    std::get<RandomSequences>(spec.input).interleaved =
        index_among("order", word, {"packed", "interleaved"}) == 1;
    return lowercase(word);
  });
  expansion.vary(entry.find("outputs"), [](ModelCase& spec, const std::string& word) {
    std::get<RandomSequences>(spec.input).sparse_outputs =
        index_among("outputs", word, {"all", "sparse"}) == 1;
    return lowercase(word);
  });
  expansion.vary(entry.find("type"), [](ModelCase& spec, const std::string& word) {
    spec.type = parse_weight_type(word);
    return lowercase(word);
  });
  expansion.vary(entry.find("kv_type"), [](ModelCase& spec, const std::string& word) {
    spec.kv_type = parse_cache_type(word);
    return "kv=" + lowercase(word);
  });
  return expansion;
}

Expansion<OpCase> with_parameters(const JsonValue& entry, const OpRecord& record) {
  OpCase first{.record = &record, .is_sampled = entry.find("sample") && entry["sample"].flag()};
  std::vector<std::string> names;
  for (const Parameter& parameter : record.parameters) {
    first.parameters.values[parameter.name] = parameter.normalise(parameter.fallback);
    names.push_back(parameter.name);
  }
  Expansion expansion(entry, std::string(record.op), first);
  if (const std::optional<JsonValue> given = entry.find("parameters")) {
    given->allow_only(names);
    for (const Parameter& parameter : record.parameters) {
      expansion.vary(given->find(parameter.name), [&](OpCase& spec, const std::string& word) {
        const std::string& value = spec.parameters.values[parameter.name] =
            parameter.normalise(word);
        return parameter.kind == Parameter::Kind::kWord
                   ? value
                   : fmt::format("{}={}", parameter.name, value);
      });
    }
  }
  return expansion;
}

Expansion<OpCase> with_operands(const JsonValue& entry, const OpRecord& record,
                                const std::filesystem::path& folder) {
  refuse_keys(entry, {"parameters", "tokens", "inputs", "sample"}, "does not go with \"operands\"");
  const std::filesystem::path file = folder / with_home_spelt(entry["operands"].text());
  const OpInstance stored = entry["operands"].blame([&] { return read_instance(file); });
  if (name_of(stored.op) != record.op) {
    refuse("{}: {} holds the operands of {}, not of {}", entry["operands"].place(), file.string(),
           name_of(stored.op), record.op);
  }
  return {entry, fmt::format("{}/{}", record.op, file.stem().string()),
          OpCase{.record = &record, .tokens = stored.rows(), .stored = file}};
}

/// An entry with the key "op". Its paths are relative to `folder`.
Expansion<OpCase> op_entry(const JsonValue& entry, const std::filesystem::path& folder) {
  const std::string op = entry["op"].text();
  const OpRecord& record = entry["op"].blame([&]() -> const OpRecord& { return find_record(op); });
  Expansion expansion = entry.find("operands") ? with_operands(entry, record, folder)
                                               : with_parameters(entry, record);
  expansion.vary(entry.find("tokens"), [](OpCase& spec, const std::string& word) {
    spec.tokens = parse_count(word, 1, kMostEntryCount);
    return fmt::format("tokens={}", spec.tokens);
  });
  expansion.vary(entry.find("inputs"), [](OpCase& spec, const std::string& word) {
    spec.pattern = static_cast<Pattern>(index_among("kind of inputs", word, pattern_names()));
    return lowercase(word);
  });
  expansion.vary(entry.find("layout"), [](OpCase& spec, const std::string& word) {
    spec.layout = static_cast<Layout>(index_among("layout", word, layout_names()));
    return lowercase(word);
  });
  return expansion;
}

/// Reads the keys that apply to every case of the entry.
std::vector<Case> with_limits_and_hashes(const JsonValue& entry, std::vector<Case> cases) {
  for (Case& test_case : cases) {
    if (const std::optional<JsonValue> limits = entry.find("limits")) {
      test_case.limits = read_limits(*limits, test_case);
    }
    if (const std::optional<JsonValue> hashes = entry.find("hashes")) {
      hashes->allow_only({"model", "tokens"});
      for (const std::string& which : hashes->keys()) {
        test_case.hashes[which] = (*hashes)[which].text();
      }
    }
    if (const std::optional<JsonValue> cost = entry.find("cost")) {
      const std::string word = cost->word();
      test_case.cost = cost->blame([&] { return parse_real(word, 0); });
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
    allow({"name", "op", "parameters", "tokens", "inputs", "sample", "operands", "layout"});
    return with_limits_and_hashes(entry, op_entry(entry, file.parent_path()).cases(file));
  }
  if (!entry.find("model")) {
    entry.refuse_as(R"(a case with "op" or "model")");
  }
  if (entry.find("scenario")) {
    allow({"name", "model", "type", "kv_type", "scenario", "prompt", "token_ids", "prompt_tokens",
           "new_tokens", "requests", "slots", "shifts", "drafts", "sampling", "repeat",
           "every_node", "hashes"});
  } else {
    allow({"name",     "model",      "type",      "kv_type", "sequences",     "order",
           "outputs",  "text",       "raw_text",  "prompt",  "prompts",       "token_ids",
           "chunk",    "chunks",     "gradients", "steps",   "learning_rate", "repeat",
           "accuracy", "every_node", "hashes"});
  }
  return with_limits_and_hashes(entry, model_entry(entry, file.parent_path()).cases(file));
}

}  // namespace lockstep
