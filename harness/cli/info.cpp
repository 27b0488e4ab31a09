#include <algorithm>
#include <array>
#include <map>

#include "engine/backends/cpu/isa.h"
#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "engine/models/open.h"
#include "engine/models/synthetic.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/run/cases/case_file.h"
#include "harness/run/results/json.h"
#include "harness/support/home.h"
#include "harness/support/text.h"

namespace lockstep::cli {
namespace {

/// The same facts for both kinds of output.
struct InfoSection {
  Json json;
  std::string text;
};

std::string facts_text(const Facts& facts) {
  std::string text;
  for (const auto& [key, value] : facts) {
    text += value.empty() ? "" : fmt::format("      {}: {}\n", key, value);
  }
  return text;
}

InfoSection describe_backend(const BackendRegistry::Entry& entry, RuntimeOptions options,
                             bool with_kernels) {
  InfoSection description;
  description.json.update({{"name", entry.name}, {"built", entry.built}});
  options.backend = entry.name;
  options.place.clear();
  try {
    const Runtime runtime(registry(), options);
    const Backend& backend = runtime.backends().at(entry.name);
    const std::string_view guarantee = name_of(backend.guarantee);
    Facts facts = backend.environment;
    facts.insert(backend.settings.begin(), backend.settings.end());
    facts.insert(backend.state.begin(), backend.state.end());
    std::vector<std::string> kernels;
    std::ranges::transform(backend.kernels, std::back_inserter(kernels), &Kernel::name);
    description.json.update(
        {{"available", true}, {"promise", guarantee}, {"facts", facts}, {"kernels", kernels}});
    description.text =
        fmt::format("  {}: available, {}\n{}", entry.name, guarantee, facts_text(facts));
    description.text +=
        with_kernels ? fmt::format("      kernels:\n        {}\n", join(kernels, "\n        "))
                     : "";
  } catch (const Unavailable& error) {
    description.json.update({{"available", false}, {"reason", error.what()}});
    description.text = fmt::format("  {}: unavailable: {}\n", entry.name, error.what());
  }
  return description;
}

/// Each type's share of the parameters, the largest first.
void describe_types(const ModelSource& source, int64_t parameters, InfoSection& description) {
  std::map<std::string, int64_t> counts;
  for (const auto& [name, tensor] : source.tensors) {
    counts[std::string(name_of(tensor.type.dtype))] += tensor.type.shape.elements();
  }
  std::vector<std::pair<std::string, int64_t>> ranked(counts.begin(), counts.end());
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& one, const auto& other) { return one.second > other.second; });
  std::vector<std::string> shares;
  for (const auto& [type, count] : ranked) {
    const double percent = 100 * static_cast<double>(count) / static_cast<double>(parameters);
    shares.push_back(percent < 0.1 ? type + " <0.1%" : fmt::format("{} {:.1f}%", type, percent));
  }
  description.json["types"] = counts;
  description.text += fmt::format("  types: {}\n", join(shares));
}

void describe_rope(const Model& model, InfoSection& description) {
  constexpr std::array<const char*, 3> kKinds = {"none", "linear", "yarn"};
  const ModelConfig& config = model.config();
  const RopeScaling& scaling = config.rope_scaling;
  const char* kind = kKinds.at(static_cast<size_t>(scaling.kind));
  const float magnitude = rope_table_of(config).magnitude;
  const bool divisors = model.source().tensors.contains("rope_freqs.weight");
  Json json = {{"width", config.rotary_dim}, {"base", config.rope_base}, {"scaling", kind}};
  std::vector<std::string> words = {fmt::format("width {}", config.rotary_dim),
                                    fmt::format("base {}", config.rope_base)};
  if (scaling.kind != RopeScaling::Kind::kNone) {
    json["factor"] = scaling.factor;
    words.push_back(fmt::format("{} scaling by {}", kind, scaling.factor));
  }
  if (scaling.kind == RopeScaling::Kind::kYarn) {
    json["original_context"] = scaling.original_context;
    json.update({{"beta_fast", scaling.beta_fast}, {"beta_slow", scaling.beta_slow}});
    words.back() += " from a context of " + with_commas(scaling.original_context);
    words.push_back(fmt::format("betas {} and {}", scaling.beta_fast, scaling.beta_slow));
  }
  if (magnitude != 1) {
    words.push_back(fmt::format("magnitude {:.4g}", magnitude));
  }
  if (divisors) {
    words.emplace_back("a divisor for each frequency");
  }
  json.update({{"magnitude", magnitude}, {"divisors", divisors}});
  description.json["rope"] = json;
  description.text += fmt::format("  rope: {}\n", join(words));
}

void describe_recurrence(const Model& model, InfoSection& description) {
  std::vector<int64_t> layers = index_range(0, model.config().layers);
  std::erase_if(layers, [&](int64_t layer) { return !model.config().is_recurrent(layer); });
  const int64_t bytes = model.state_spec().recurrent_bytes();
  description.json["recurrent_layers"] = layers;
  description.json["state_bytes"] = bytes;
  description.text += fmt::format("  recurrent layers: {}, with {} of state a sequence\n",
                                  join(ranges_of(layers)), human_bytes(bytes));
}

void describe_experts(const ModelConfig& config, InfoSection& description) {
  description.json["experts"] = {{"count", config.experts},
                                 {"chosen", config.chosen_experts},
                                 {"width", config.expert_intermediate_size},
                                 {"normalised", config.normalise_routes}};
  description.text +=
      fmt::format("  experts: {} of width {}, {} chosen, weights {}normalised\n",
                  with_commas(config.experts), with_commas(config.expert_intermediate_size),
                  config.chosen_experts, config.normalise_routes ? "" : "not ");
}

void describe_pooling(const Encoder& encoder, InfoSection& description) {
  constexpr std::array kNames = {"none", "mean", "cls", "last"};
  const char* name = kNames.at(static_cast<size_t>(encoder.pooling));
  description.json["pooling"] = {{"type", name}, {"normalised", encoder.normalise}};
  description.text +=
      fmt::format("  pooling: {}, {}normalised\n", name, encoder.normalise ? "" : "not ");
}

InfoSection describe_model(const Model& model) {
  const ModelConfig& config = model.config();
  int64_t parameters = 0;
  int64_t bytes = 0;
  for (const auto& [name, tensor] : model.source().tensors) {
    parameters += tensor.type.shape.elements();
    bytes += tensor.type.bytes();
  }
  InfoSection description;
  description.json.update(
      {{"architecture", config.architecture}, {"type", name_of(main_type(model.source()))}});
  description.text = fmt::format("Model {}: {}\n", model.source().name, config.architecture);
  describe_types(model.source(), parameters, description);
  if (config.is_encoder()) {
    describe_pooling(config.encoder, description);
  }
  const std::vector<std::pair<const char*, int64_t>> sizes = {
      {"parameters", parameters},
      {"bytes", bytes},
      {"layers", config.layers},
      {"width", config.hidden_size},
      {"hidden_width", config.intermediate_size},
      {"heads", config.heads},
      {"kv_heads", config.kv_heads},
      {"head_width", config.head_dim},
      {"vocabulary", config.vocabulary},
      {"context", config.context}};
  for (const auto& [name, size] : sizes) {
    description.json[name] = size;
    description.text += fmt::format("  {}: {}\n", name, with_commas(size));
  }
  if (config.window > 0) {
    description.json["window"] = config.window;
    description.text += fmt::format("  window: {}\n", with_commas(config.window));
  }
  if (config.global_period > 0) {
    description.json["global_period"] = config.global_period;
    description.text +=
        fmt::format("  one layer in {} has no window; the others have a RoPE base of {}\n",
                    config.global_period, config.local_rope_base);
  }
  if (!model.state_spec().recurrent.empty()) {
    describe_recurrence(model, description);
  }
  if (config.rotary_dim > 0) {
    describe_rope(model, description);
  }
  if (config.experts > 0) {
    describe_experts(config, description);
  }
  std::vector<std::string> roles;
  for (const Node& node : model.graph().nodes()) {
    if (node.layer <= 0) {
      roles.push_back(node.role);
    }
  }
  description.json["roles"] = roles;
  description.text += fmt::format("  roles, for --place: {}\n", join(roles));
  return description;
}

Exit info(const Arguments& arguments) {
  if (arguments.has("--schema")) {
    fmt::print(output(), "{}", case_schema());
    return kSuccess;
  }
  const RuntimeOptions options = read_setup(arguments).runtime_options();
  Json json = describe_machine();
  std::string text = fmt::format(
      "Lockstep {}, numerics version {}\n{}, {} cores, with {}\nBackends:\n", version(),
      kNumericsVersion, processor_name(), available_cores(), join(cpu::supported_isas()));
  std::vector<Json> backends;
  for (const BackendRegistry::Entry& entry : registry().entries()) {
    const InfoSection backend = describe_backend(entry, options, arguments.has("--kernels"));
    backends.push_back(backend.json);
    text += backend.text;
  }
  json.update({{"backends", backends},
               {"suites", suite_names()},
               {"synthetic_models", synthetic_names()},
               {"ops", op_names()}});
  text += fmt::format("Suites: {}\nSynthetic models: {}\n", join(suite_names()),
                      join(synthetic_names()));
  if (arguments.has("--model")) {
    const InfoSection model = describe_model(load_model(arguments)->model());
    json["model"] = model.json;
    text += model.text;
  }
  fmt::print(output(), "{}", arguments.has("--json") ? json_line(json) + '\n' : text);
  return kSuccess;
}

}  // namespace

Command info_command() {
  const Flags own = {model_flag(false),
                     type_flag(),
                     {"--kernels", "", "", "Lists each backend's kernels"},
                     {"--schema", "", "", "Prints the JSON Schema of case files instead"},
                     json_flag()};
  return {"info", "Describe this machine's backends, and a model", "lockstep info -m synth:135m",
          own + setup_flags(), info};
}

}  // namespace lockstep::cli
