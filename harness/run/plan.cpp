// Chooses the cases of a run or of a shard, by their estimated cost.
#include <algorithm>
#include <numeric>

#include "engine/base/digest.h"
#include "engine/base/strings.h"
#include "engine/formats/gguf_shards.h"
#include "engine/models/synthetic.h"
#include "harness/run/cases/case.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/run.h"
#include "harness/support/files.h"
#include "harness/support/home.h"
#include "harness/trace/trace.h"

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

Setups setups_of(const Case& test_case, double tokens) {
  constexpr double kCoreTypes = 12;
  constexpr double kReadsWeights = 16;
  Setups total;
  for (const Grid& grid : test_case.grids) {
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

int64_t tokens_of(const ModelCase& spec) {
  if (const auto* sequences = std::get_if<RandomSequences>(&spec.input)) {
    return std::reduce(sequences->lengths.begin(), sequences->lengths.end());
  }
  if (const auto* scenario = std::get_if<Scenario>(&spec.input)) {
    return static_cast<int64_t>(std::min(estimated_tokens(*scenario), 1e9));
  }
  constexpr int64_t kBytesPerToken = 4;
  const auto& input = std::get<ChunkedInput>(spec.input);
  const auto count = [](const auto& content) {
    const auto* text = std::get_if<std::string>(&content);
    return text != nullptr ? std::ssize(*text) / kBytesPerToken
                           : std::ssize(std::get<std::vector<Token>>(content));
  };
  if (const auto* prompts = std::get_if<std::vector<Prompt>>(&input.content)) {
    int64_t tokens = 0;
    for (const Prompt& prompt : input.first_of(*prompts)) {
      tokens += count(prompt.content) + 1;
    }
    return tokens;
  }
  return input.chunks > 0 ? input.chunk * input.chunks
                          : std::max(count(input.content), input.chunk);
}

double model_cost(const Case& test_case, const ModelCase& spec) {
  const auto tokens = static_cast<double>(tokens_of(spec));
  const Setups setups = setups_of(test_case, tokens);
  // A scenario checks only a few of its evaluations.
  const double checking = spec.is_scenario() ? 1 : 4;
  // A backward pass is about two forward ones.
  const double passes = spec.backward ? 3 * static_cast<double>(spec.backward->steps + 1) : 1;
  const double runs = passes * (spec.repeat ? 2 : 1) + (spec.every_node ? checking : 0);
  return setups.count * kSecondsPerModelSetup +
         setups.weight * runs * tokens * parameters_of(spec.model) * kSecondsPerModelStep;
}

double steps_per_token(const OpCase& spec) {
  if (spec.record->steps_per_token != nullptr) {
    return spec.record->steps_per_token(spec.parameters, spec.tokens);
  }
  double steps = 1;
  for (const Parameter& parameter : spec.record->parameters) {
    if (parameter.kind == Parameter::Kind::kPositive) {
      steps *= static_cast<double>(spec.parameters.count(parameter.name));
    }
  }
  return steps;
}

double op_cost(const Case& test_case, const OpCase& spec) {
  const auto tokens = static_cast<double>(spec.tokens);
  const double steps = spec.stored ? bytes_in(*spec.stored) : tokens * steps_per_token(spec);
  const Setups setups = setups_of(test_case, tokens);
  return setups.count * kSecondsPerOpSetup + setups.weight * steps * kSecondsPerOpStep;
}

/// The places of the cases that fall to each of `count` shards, in order: the most expensive case
/// goes first, to the shard that has the least work.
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

/// Paths count by their last step: shards may find their files in different places.
std::string digest_of(const std::vector<Case>& cases, const RunOptions& options) {
  const PathSpelling last_step = [](const fs::path& path) { return path.filename().string(); };
  Digest digest;
  digest.add(fmt::format("{},{},{}", options.command, options.context.seed,
                         options.context.forced_kernel));
  for (const Case& test_case : cases) {
    digest.add(json_line(write_entry(test_case, last_step)))
        .add(json_line(write_grids(test_case, last_step)));
    const auto* model = std::get_if<ModelCase>(&test_case.spec);
    const auto* input = model != nullptr ? std::get_if<ChunkedInput>(&model->input) : nullptr;
    if (const auto* text = input != nullptr ? std::get_if<std::string>(&input->content) : nullptr) {
      digest.add(*text);
    } else if (input != nullptr && std::holds_alternative<std::vector<Prompt>>(input->content)) {
      digest.add(read_text_file(input->name, false));
    }
  }
  return digest.hex();
}

/// The sizes and times of the files that the cases read as they run.
std::string stamps_of(const std::vector<Case>& cases) {
  std::error_code ignored;
  std::set<fs::path> files;
  for (const Case& test_case : cases) {
    if (const auto* op = std::get_if<OpCase>(&test_case.spec)) {
      files.insert(op->stored.value_or(""));
    } else if (const std::string& model = std::get<ModelCase>(test_case.spec).model;
               names_a_path(model)) {
      const std::vector<fs::path> shards = gguf_shard_paths(model);
      files.insert(shards.begin(), shards.end());
      files.insert(fs::directory_iterator(model, ignored), fs::directory_iterator());
    }
  }
  std::string stamps;
  for (const fs::path& file : files) {
    if (is_file(file)) {
      stamps += fmt::format("{} {},", fs::file_size(file, ignored),
                            fs::last_write_time(file, ignored).time_since_epoch().count());
    }
  }
  return stamps;
}

}  // namespace

RunPlan::RunPlan(const std::vector<Case>& cases, RunOptions options)
    : options_(std::move(options)) {
  for (const Case& test_case : cases) {
    if (const auto folder = golden_folder_of(test_case); folder && !stores_.contains(*folder)) {
      stores_[*folder] = GoldenStore::read(*folder);
    }
  }
  if (options_.shard) {
    take_shard(cases, *options_.shard);
  } else {
    cases_ = cases;
  }
  identity_ = short_digest(
      Digest().add(build_digest()).add(digest_of(cases_, options_)).add(stamps_of(cases_)).hex());
}

void RunPlan::take_shard(const std::vector<Case>& cases, Shard& shard) {
  std::vector<double> costs;
  Digest plan;
  plan.add(digest_of(cases, options_));
  for (const Case& test_case : cases) {
    costs.push_back(cost_of(test_case));
    const GoldenStore* store = goldens_of(test_case);
    plan.add(store != nullptr ? store->digest : "none");
  }
  const std::vector<std::vector<int64_t>> shards = balance(costs, shard.count);
  shard.plan = short_digest(plan.add(json_line(shards)).hex());
  shard.cases = shards.at(shard.index - 1);
  shard.total = std::ssize(cases);
  for (const int64_t place : shard.cases) {
    cases_.push_back(cases[place]);
  }
}

std::optional<fs::path> RunPlan::golden_folder_of(const Case& test_case) const {
  return options_.goldens ? options_.goldens(test_case) : std::nullopt;
}

const GoldenStore* RunPlan::goldens_of(const Case& test_case) const {
  const std::optional<fs::path> folder = golden_folder_of(test_case);
  return folder ? &stores_.at(*folder) : nullptr;
}

std::vector<fs::path> RunPlan::golden_folders() const {
  std::vector<fs::path> folders;
  std::ranges::transform(stores_, std::back_inserter(folders),
                         [](const auto& entry) { return entry.first; });
  return folders;
}

double cost_of(const Case& test_case) {
  if (test_case.cost) {
    return *test_case.cost;
  }
  const auto* op = std::get_if<OpCase>(&test_case.spec);
  return op != nullptr ? op_cost(test_case, *op)
                       : model_cost(test_case, std::get<ModelCase>(test_case.spec));
}

}  // namespace lockstep
