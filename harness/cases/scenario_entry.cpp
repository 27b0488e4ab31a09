#include "harness/cases/scenario_entry.h"

#include "harness/cases/entry_input.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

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

}  // namespace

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
    std::visit([&](const auto& content) { scenario.prompt = content; },
               read_content(entry, {}, stem).content);
  }
  if (const std::optional<JsonValue> sampling = entry.find("sampling")) {
    scenario.sampling = read_sampling(*sampling);
    stem += scenario.sampling.temperature > 0 ? "/sampled" : "";
  }
  return scenario;
}

void vary_scenario(const JsonValue& entry, Expansion<ModelCase>& expansion) {
  expansion.vary(entry.find("prompt_tokens"), [](ModelCase& question, const std::string& word) {
    const int64_t count = parse_count(word, 2, kMostEntryCount);
    std::get<Scenario>(question.input).prompt = count;
    return fmt::format("prompt_tokens={}", count);
  });
  for (const auto& count :
       {std::pair("new_tokens", &Scenario::new_tokens), std::pair("requests", &Scenario::requests),
        std::pair("slots", &Scenario::slots), std::pair("shifts", &Scenario::shifts)}) {
    expansion.vary(entry.find(count.first), [&](ModelCase& question, const std::string& word) {
      int64_t& field = std::get<Scenario>(question.input).*count.second;
      // One slot would leave a request without neighbours.
      field = count.second == &Scenario::slots ? parse_count(word, 2, kMostSlots)
                                               : parse_count(word, 1, kMostEntryCount);
      return fmt::format("{}={}", count.first, field);
    });
  }
}

}  // namespace lockstep
