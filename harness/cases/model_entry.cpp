#include "harness/cases/model_entry.h"

#include <limits>

#include "harness/cases/entry_input.h"
#include "harness/cases/scenario_entry.h"
#include "harness/setup/axes.h"

namespace lockstep {
namespace {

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
  expansion.vary(entry.find("gradients"), [](ModelCase& question, const std::string& word) {
    question.backward = {
        static_cast<GradientsOf>(index_among("gradients", word, gradients_names()))};
    return lowercase(word);
  });
  expansion.vary(entry.find("steps"), [](ModelCase& question, const std::string& word) {
    if (!question.backward || question.backward->gradients != GradientsOf::kWeights) {
      refuse("steps need the gradients of \"weights\"");
    }
    question.backward->steps = parse_count(word, 1, kMostSteps);
    return fmt::format("steps={}", question.backward->steps);
  });
  expansion.vary(entry.find("learning_rate"), [](ModelCase& question, const std::string& word) {
    Backward backward = question.backward.value_or(Backward{});
    if (parse_real(word, 0) > std::numeric_limits<float>::max()) {
      refuse("{} is past the range of F32", word);
    }
    backward.learning_rate = static_cast<float>(parse_real(word, 0));
    question.backward = backward;
    return fmt::format("learning_rate={}", backward.learning_rate);
  });
}

ModelCase read_model(const JsonValue& entry, const std::filesystem::path& folder,
                     std::string& stem) {
  const std::string model = entry["model"].text();
  ModelCase question{.model = names_a_path(model) ? (folder / model).string() : model};
  stem = entry.find("gradients") ? "gradients/" + model : model;
  if (entry.find("scenario")) {
    question.input = read_scenario(entry, stem);
    question.accuracy = false;
  } else if (entry.find("sequences")) {
    question.input = read_sequences(entry, stem);
  } else {
    question.input = read_text(entry, folder, stem);
  }
  for (const auto& [key, field] :
       {std::pair("repeat", &question.repeat), std::pair("accuracy", &question.accuracy),
        std::pair("every_node", &question.every_node)}) {
    if (const std::optional<JsonValue> value = entry.find(key)) {
      *field = value->flag();
    }
  }
  return question;
}

}  // namespace

Expansion<ModelCase> model_entry(const JsonValue& entry, const std::filesystem::path& folder) {
  if (!entry.find("text")) {
    refuse_keys(entry, {"raw_text"}, "goes only with \"text\"");
  }
  std::string stem;
  ModelCase first = read_model(entry, folder, stem);
  Expansion expansion(entry, stem, std::move(first));
  vary_scenario(entry, expansion);
  vary_backward(entry, expansion);
  expansion.vary(entry.find("order"), [](ModelCase& question, const std::string& word) {
    std::get<RandomSequences>(question.input).interleaved =
        index_among("order", word, {"packed", "interleaved"}) == 1;
    return lowercase(word);
  });
  expansion.vary(entry.find("outputs"), [](ModelCase& question, const std::string& word) {
    std::get<RandomSequences>(question.input).sparse_outputs =
        index_among("outputs", word, {"all", "sparse"}) == 1;
    return lowercase(word);
  });
  expansion.vary(entry.find("type"), [](ModelCase& question, const std::string& word) {
    question.type = parse_weight_type(word);
    return lowercase(word);
  });
  expansion.vary(entry.find("kv_type"), [](ModelCase& question, const std::string& word) {
    question.kv_type = parse_cache_type(word);
    return "kv=" + lowercase(word);
  });
  return expansion;
}

}  // namespace lockstep
