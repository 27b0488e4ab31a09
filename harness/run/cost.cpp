#include "harness/run/cost.h"

#include <algorithm>
#include <numeric>

#include "engine/base/strings.h"
#include "engine/formats/gguf_shards.h"
#include "engine/models/synthetic.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Roughly what the shipped suites take. Only the ratios matter.
constexpr double kSecondsPerOpSetup = 2e-3;
constexpr double kSecondsPerOpStep = 7e-11;
constexpr double kSecondsPerModelSetup = 1e-2;
constexpr double kSecondsPerModelStep = 1.5e-11;

/// Each setup counts once, and a small batch, which reads the weights more often, for more.
struct Setups {
  double count = 0;
  double weight = 0;
};

Setups setups_of(const Case& subject, double tokens) {
  constexpr double kCoreTypes = 12;
  constexpr double kReadsWeights = 16;
  Setups total;
  for (const Grid& grid : subject.grids) {
    double points = 1;
    for (const auto& [axis, words] : grid.lists()) {
      const bool every_core = axis == "blas-core" && std::ranges::count(words, "all") > 0;
      points *= axis == "batch" ? 1 : every_core ? kCoreTypes : static_cast<double>(words.size());
    }
    for (const std::string& word : grid.batches()) {
      const std::optional<int64_t> batch = parse_integer(word);
      // "edges" is about 24 sizes, whose reciprocals add up to about 3.5.
      const double sizes = word == "edges" ? 24 : 1;
      const double calls =
          word == "edges" ? 3.5 : 1 / (batch ? static_cast<double>(*batch) : tokens);
      total.count += points * sizes;
      total.weight += points * (sizes + kReadsWeights * calls);
    }
  }
  return total;
}

double bytes_in(const fs::path& path) {
  std::error_code error;
  uintmax_t bytes = 0;
  for (const fs::path& shard : gguf_shard_paths(path)) {
    bytes += fs::is_regular_file(shard, error) ? fs::file_size(shard, error) : 0;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    bytes += entry.path().extension() == ".safetensors" && entry.exists() ? entry.file_size() : 0;
  }
  return static_cast<double>(bytes);
}

double parameters_of(const std::string& model) {
  constexpr double kUnknownModel = 150e6;
  if (names_a_path(model)) {
    return bytes_in(model);
  }
  const std::string name = model.substr(model.find(':') + 1);
  if (!model.starts_with("synth:") || std::ranges::count(synthetic_names(), name) == 0) {
    return kUnknownModel;
  }
  double parameters = 0;
  for (const auto& entry : make_synthetic(name).tensors) {
    parameters += static_cast<double>(entry.second.type.shape.elements());
  }
  return parameters;
}

int64_t tokens_of(const ModelCase& question) {
  if (const auto* sequences = std::get_if<RandomSequences>(&question.input)) {
    return std::reduce(sequences->lengths.begin(), sequences->lengths.end());
  }
  if (const auto* scenario = std::get_if<Scenario>(&question.input)) {
    return static_cast<int64_t>(std::min(estimated_tokens(*scenario), 1e9));
  }
  constexpr int64_t kBytesPerToken = 4;
  const auto& input = std::get<ChunkedInput>(question.input);
  const auto* text = std::get_if<std::string>(&input.content);
  const int64_t tokens = text != nullptr ? std::ssize(*text) / kBytesPerToken
                                         : std::ssize(std::get<std::vector<Token>>(input.content));
  return input.chunks > 0 ? input.chunk * input.chunks : std::max(tokens, input.chunk);
}

double model_cost(const Case& subject, const ModelCase& question) {
  const auto tokens = static_cast<double>(tokens_of(question));
  const Setups setups = setups_of(subject, tokens);
  // A scenario judges only a few of its evaluations.
  const double judging = question.is_scenario() ? 1 : 4;
  // A backward pass is about two forward ones.
  const double passes =
      question.backward ? 3 * static_cast<double>(question.backward->steps + 1) : 1;
  const double runs = passes * (question.repeat ? 2 : 1) + (question.every_node ? judging : 0);
  return setups.count * kSecondsPerModelSetup +
         setups.weight * runs * tokens * parameters_of(question.model) * kSecondsPerModelStep;
}

double steps_per_token(const OpCase& question) {
  if (question.record->steps_per_token != nullptr) {
    return question.record->steps_per_token(question.parameters, question.tokens);
  }
  double steps = 1;
  for (const Parameter& parameter : question.record->parameters) {
    if (parameter.kind == Parameter::Kind::kPositive) {
      steps *= static_cast<double>(question.parameters.count(parameter.name));
    }
  }
  return steps;
}

double op_cost(const Case& subject, const OpCase& question) {
  const auto tokens = static_cast<double>(question.tokens);
  const double steps =
      question.stored ? bytes_in(*question.stored) : tokens * steps_per_token(question);
  const Setups setups = setups_of(subject, tokens);
  return setups.count * kSecondsPerOpSetup + setups.weight * steps * kSecondsPerOpStep;
}

}  // namespace

double cost_of(const Case& subject) {
  if (subject.cost) {
    return *subject.cost;
  }
  const auto* op = std::get_if<OpCase>(&subject.question);
  return op != nullptr ? op_cost(subject, *op)
                       : model_cost(subject, std::get<ModelCase>(subject.question));
}

std::vector<std::vector<int64_t>> balance(const std::vector<double>& costs, int64_t count) {
  std::vector<int64_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t place) { return costs[place]; });
  std::vector<std::vector<int64_t>> shards(count);
  std::vector<double> loads(count);
  for (const int64_t place : order) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += costs[place];
    shards[lightest - loads.begin()].push_back(place);
  }
  for (std::vector<int64_t>& places : shards) {
    std::ranges::sort(places);
  }
  return shards;
}

}  // namespace lockstep
