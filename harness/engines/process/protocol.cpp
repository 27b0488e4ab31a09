#include "harness/engines/process/protocol.h"

#include <algorithm>
#include <fstream>
#include <limits>

#include <unistd.h>

#include "engine/base/machine.h"
#include "engine/base/strings.h"
#include "harness/setup/axes.h"
#include "harness/setup/secrets.h"
#include "harness/support/files.h"
#include "harness/support/home.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kProtocol = 1;

/// A bare name that is no file here is looked for on the PATH.
fs::path find_executable(const fs::path& named) {
  fs::path path = named;
  const char* folders = std::getenv("PATH");
  for (const std::string& folder : split(folders != nullptr ? folders : "", ':')) {
    path = is_file(path) || named.has_parent_path() ? path : folder / named;
  }
  if (!is_file(path)) {
    refuse("engine: there is no program {}", printable(named.string()));
  }
  if (::access(path.c_str(), X_OK) != 0) {
    refuse("engine: {} is not executable (chmod +x)", printable(path.string()));
  }
  return path;
}

Variables variables_of(const Setup& setup) {
  Variables variables;
  for (const auto& [axis, value] : setup.choices()) {
    if (axis.starts_with(kVariablePrefix)) {
      variables[axis.substr(kVariablePrefix.size())] = revealed(axis, value);
    }
  }
  return variables;
}

std::string launch_of(const Setup& setup) {
  std::string launch = setup.program();
  for (const auto& [name, value] : variables_of(setup)) {
    launch += fmt::format(",{}={}", name, value);
  }
  return launch;
}

int64_t count_in(const JsonValue& json, int64_t smallest) {
  if (json.integer() < smallest || json.integer() > std::numeric_limits<int32_t>::max()) {
    json.refuse_as(fmt::format("an integer from {} to 2^31 - 1", smallest));
  }
  return json.integer();
}

Facts read_words(const std::optional<JsonValue>& object) {
  Facts words;
  if (object) {
    for (const std::string& key : object->keys()) {
      words[key] = (*object)[key].word();
    }
  }
  return words;
}

std::vector<std::string> read_list(const std::optional<JsonValue>& list) {
  std::vector<std::string> words;
  if (list) {
    for (const JsonValue& word : list->is_list() ? list->list() : list->one_or_more()) {
      words.push_back(word.word());
    }
  }
  return words;
}

Description read_common(const JsonValue& answer, const std::string& name) {
  const std::string guarantee = answer["promise"].text();
  if (guarantee != "exact" && guarantee != "bounded") {
    answer["promise"].refuse_as(R"("exact" or "bounded")");
  }
  Description common{
      .name = name, .exact = guarantee == "exact", .facts = read_words(answer.find("facts"))};
  for (auto& [fact, value] : common.facts) {
    value = fact_without_secrets(value);
  }
  common.facts.try_emplace("library", name);
  common.environment = environment_key("", common.facts);
  common.environment_facts = common.facts;
  const std::map<std::string, Capability> known = {
      {"cache", Capability::kCache},          {"tokenizer", Capability::kTokenizer},
      {"timer", Capability::kTimer},          {"ops", Capability::kOps},
      {"nodes", Capability::kNodes},          {"operands", Capability::kOperands},
      {"embeddings", Capability::kEmbeddings}};
  for (const std::string& word : read_list(answer.find("has"))) {
    if (known.contains(word)) {
      common.capabilities.insert(known.at(word));
    }
  }
  if (!common.capabilities.contains(Capability::kCache)) {
    common.capabilities.erase(Capability::kTimer);
  }
  for (const auto& entry : read_words(answer.find("switches"))) {
    answer["switches"].blame([&] { Setup().set(entry.first, entry.second); });
    common.switches.push_back({entry.first, entry.second});
  }
  for (const std::string& device : read_list(answer.find("devices"))) {
    answer["devices"].blame([&] { Setup().set("devices", device); });
    common.op_devices.push_back(device);
  }
  return common;
}

ProgramDescription read_description(const JsonValue& answer, const std::string& name) {
  if (answer["protocol"].integer() != kProtocol) {
    answer["protocol"].refuse_as(
        fmt::format("{}, the protocol that this version speaks", kProtocol));
  }
  ProgramDescription description{
      .needs_gguf = std::ranges::count(read_list(answer.find("needs")), "gguf") > 0};
  if (const std::optional<JsonValue> axes = answer.find("axes")) {
    for (const std::string& axis : axes->keys()) {
      const JsonValue values = (*axes)[axis];
      values.blame([&] { find_axis(axis); });
      const std::vector<std::string> words = read_list(values);
      description.axes[axis] = words.empty() ? "" : words.front();
      if (values.is_list()) {
        description.choices[axis] = words;
        std::ranges::for_each(words, declare_setting);
      }
    }
  }
  description.common = read_common(answer, name);
  return description;
}

}  // namespace

/// Each word allows the coarsest of its kind.
KnownPrecisions read_precision(const std::optional<JsonValue>& word) {
  using enum oracle::Precision;
  constexpr std::array<std::string_view, 4> kWords = {"f32", "f16", "bf16", "int8"};
  const std::array<KnownPrecisions, 4> known = {{{kF32, kF32, kF32, {}, kF32},
                                                 {kF16Sums, kF16Sums, kF16, {}, kF16Sums},
                                                 {kBf16, kBf16, kBf16, {}, kBf16},
                                                 {kInt8UnroundedSums, kF16Sums, kF16}}};
  return word ? known.at(read_name(*word, kWords)) : KnownPrecisions{};
}

fs::path llama_adapter_path(const std::string& build) {
  return program_folder() / ("lockstep-llama.cpp" + (build.empty() ? "" : "-" + build));
}

fs::path find_program(const Setup& setup) {
  const std::string engine = setup.get("engine");
  if (engine.starts_with(kProgramPrefix)) {
    return find_executable(engine.substr(kProgramPrefix.size()));
  }
  const std::string build = setup.get("llama-build");
  if (build.find('/') != std::string::npos) {
    return find_executable(build);
  }
  if (!is_file(llama_adapter_path(build))) {
    throw Unavailable(fmt::format(
        "there is no {} beside lockstep; `lockstep adapter FOLDER{}` builds it against the "
        "llama.cpp in that folder",
        llama_adapter_path(build).filename().string(), build.empty() ? "" : " --name " + build));
  }
  return llama_adapter_path(build);
}

bool ProgramDescription::obeys(const std::string& axis) const {
  return axes.contains(axis) || axis == "batch" || axis == "context" || axis == "engine" ||
         axis.starts_with(kVariablePrefix);
}

Setup ProgramDescription::in_effect(const Setup& setup) const {
  Setup result = setup;
  for (const auto& [axis, given] : setup.choices()) {
    if (axis.starts_with(kOwnAxisPrefix) && !axes.contains(axis)) {
      std::vector<std::string> known = {"batch"};
      for (const auto& entry : axes) {
        known.push_back(entry.first);
      }
      refuse_unknown("axis of " + common.name, axis, known);
    }
    if (axis.starts_with("env.LLAMA_ARG_") && setup.get("engine") == "llama.cpp") {
      refuse(
          "{}: only llama.cpp's own programs read that variable, so it would have no effect; give "
          "the axis itself, such as flash-attention",
          axis);
    }
    const std::string value = axes.contains(axis) ? revealed(axis, given) : given;
    if (choices.contains(axis)) {
      if (std::ranges::count(choices.at(axis), value) == 0) {
        refuse_unknown("value of " + axis, value, choices.at(axis));
      }
      result.set(axis, value);  // A value that the engine lists is no secret.
    }
    const bool is_default = axes.contains(axis) && axes.at(axis) == value;
    if (!obeys(axis) || (is_default && axis != "threads" && axis != "batch")) {
      result = result.without(axis);
    }
  }
  if (axes.contains("threads") && setup.get("threads").empty()) {
    const std::string& usual = axes.at("threads");
    result.set("threads", usual.empty() ? std::to_string(available_cores()) : usual);
  }
  return result;
}

EngineProcess::EngineProcess(const Setup& setup, int64_t timeout)
    : name_(setup.engine_name()),
      child_(find_program(setup), variables_of(setup), timeout, without_secrets) {
  const JsonValue answer = ask("describe", {{"protocol", kProtocol}});
  description_ = checked("describe", [&] { return read_description(answer, name_); });
}

JsonValue EngineProcess::ask(const char* kind, Json request) {
  request["request"] = kind;
  std::string line;
  try {
    line = child_.ask(json_line(request));
  } catch (const ProcessError& error) {
    throw EngineFailure(error.what(), error.hung());
  }
  const JsonValue answer = checked(kind, [&] { return JsonValue::parse(line, "JSON"); });
  const auto said = [&](const char* key) {
    return fmt::format("{}: {}", name_,
                       checked(kind, [&] { return without_secrets(answer[key].text()); }));
  };
  if (answer.find("refused")) {
    throw InputError(said("refused"));
  }
  if (answer.find("unavailable")) {
    const bool was_running =
        kind == std::string_view("start") || kind == std::string_view("evaluate");
    was_running ? throw Unavailable(said("unavailable")) : throw Unsupported(said("unavailable"));
  }
  if (answer.find("failed")) {
    throw EngineFailure(said("failed"));
  }
  return answer;
}

Facts EngineProcess::axis_values(const Setup& setup) const {
  Facts values = description_.axes;
  values.erase("batch");
  for (auto& [axis, value] : values) {
    value = setup.get(axis).empty() ? value : revealed(axis, setup.get(axis));
  }
  return values;
}

void EngineProcess::write_scratch(const fs::path& file, std::span<const std::byte> bytes) {
  fs::remove(file);  // To write over a file would have some file systems flush it.
  if (!std::ofstream(file, std::ios::binary)
           .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes))
           .flush()) {
    throw Unavailable(fmt::format("cannot write {}; TMPDIR may be full", file.string()));
  }
}

fs::path EngineProcess::file_of_weight(const Operand& weight, ThreadPool& pool) {
  const auto file = [&] { return scratch(fmt::format("weight-{}", weights_)); };
  if (!last_weight_ || last_weight_->source != weight.source ||
      last_weight_->type() != weight.type() ||
      last_weight_->tensor.bytes() != weight.tensor.bytes()) {
    last_weight_.reset();
    fs::remove(file());
    ++weights_;
    write_scratch(file(), weight.read_all(pool).bytes());
    last_weight_ = weight;
  }
  return file();
}

void EngineProcess::load(SharedModel& model, const fs::path& file, const Setup& setup) {
  if (model.embeds() && !can(Capability::kEmbeddings)) {
    refuse("it is an embedding model, and {} gives only logits", name_);
  }
  const JsonValue answer = ask("load", {{"model", fs::absolute(file).string()},
                                        {"kv_type", name_of(model.name().kv_type)},
                                        {"embeddings", model.embeds()},
                                        {"setup", axis_values(setup)}});
  model_file_ = file;
  declared_ = checked("load", [&] { return read_precision(answer.find("precision")); });
  declared_.cache_bits = checked("load", [&] {
    return answer.find("cache_bits") ? static_cast<int32_t>(count_in(answer["cache_bits"], 2)) : 0;
  });
  vocabulary_ = checked("load", [&] { return count_in(answer["vocabulary"], 1); });
  width_ = checked("load", [&] {
    return model.embeds() ? count_in(answer["embedding_width"], 1) : vocabulary_;
  });
  context_ = checked("load", [&] {
    return answer.find("context") ? count_in(answer["context"], 1)
                                  : std::numeric_limits<int32_t>::max();
  });
}

EncodedText EngineProcess::tokenize(const std::string& text, bool parse_special) {
  if (!can(Capability::kTokenizer)) {
    refuse("{} has no tokenizer, and ours cannot read this model; give token ids", name_);
  }
  declare_prompt(text);
  const JsonValue answer = ask("tokenize", {{"text", text}, {"special", parse_special}});
  return checked("tokenize", [&] {
    EncodedText tokens;
    for (const JsonValue& id : answer["tokens"].list()) {
      tokens.ids.push_back(static_cast<Token>(count_in(id, 0)));
    }
    if (const std::optional<JsonValue> bos = answer.find("bos")) {
      tokens.bos = static_cast<Token>(count_in(*bos, 0));
    }
    return tokens;
  });
}

void ProcessPool::start(const Setup& setup) {
  process_.reset();
  loaded_.reset();
  launch_ = launch_of(setup);
  process_ = std::make_unique<EngineProcess>(setup, timeout_);
  descriptions_.try_emplace(launch_, process_->description());
}

const ProgramDescription& ProcessPool::describe(const Setup& setup) {
  if (!descriptions_.contains(launch_of(setup))) {
    start(setup);
  }
  return descriptions_.at(launch_of(setup));
}

EngineProcess& ProcessPool::running(const Setup& setup) {
  if (!process_ || !process_->running() || launch_ != launch_of(setup)) {
    start(setup);
  }
  return *process_;
}

EngineProcess& ProcessPool::load(const Setup& setup, SharedModel& model) {
  const ProgramDescription& description = describe(setup);
  const fs::path file =
      model.file_for(description.common.facts.at("library"), description.needs_gguf);
  try {
    const Setup wanted = description.in_effect(setup).without("batch");
    if (loaded_.value_or(wanted) != wanted) {
      stop();
    }
    running(setup);
    if (!loaded_) {
      std::unique_ptr<EngineProcess> process = std::move(process_);  // It goes if this fails.
      process->load(model, file, wanted);
      process_ = std::move(process);
      loaded_ = wanted;
    }
    return *process_;
  } catch (const InputError& error) {
    const std::string message = fmt::format("{}: {}", model.name().model, error.what());
    // A model that we can read is sound, and this engine lacks something.
    if (model.is_readable()) {
      throw Unavailable(message);
    }
    refuse("{} (and our engine: {})", message, model.refusal());
  }
}

}  // namespace lockstep
