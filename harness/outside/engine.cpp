#include "harness/outside/engine.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include <unistd.h>

#include "engine/base/strings.h"
#include "harness/setup/axes.h"
#include "harness/support/files.h"
#include "harness/support/home.h"
#include "harness/trace/trace_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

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

std::map<std::string, std::string> variables_of(const Setup& setup) {
  std::map<std::string, std::string> variables;
  for (const auto& [axis, value] : setup.choices()) {
    if (axis.starts_with(kVariablePrefix)) {
      variables[axis.substr(kVariablePrefix.size())] = value;
    }
  }
  return variables;
}

Json tokens_json(std::span<const TraceRow> tokens, const std::vector<bool>& outputs) {
  Json rows = Json::array();
  for (size_t index = 0; index < tokens.size(); ++index) {
    const TraceRow& row = tokens[index];
    rows.push_back({{"sequence", row.sequence},
                    {"position", row.position},
                    {"id", row.token},
                    {"output", outputs[index]}});
  }
  return rows;
}

int64_t count_in(const JsonValue& json, int64_t smallest) {
  if (json.integer() < smallest || json.integer() > std::numeric_limits<int32_t>::max()) {
    json.refuse_as(fmt::format("an integer from {} to 2^31 - 1", smallest));
  }
  return json.integer();
}

}  // namespace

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

template <typename Read>
auto Engine::checked(const char* kind, const Read& read) const {
  try {
    return read();
  } catch (const InputError& error) {
    throw ProcessError(
        fmt::format("protocol: the answer of {} to {}: {}", name_, kind, error.what()));
  }
}

Engine::Engine(const Setup& setup, int64_t timeout)
    : name_(setup.engine_name()), program_(find_program(setup), variables_of(setup), timeout) {
  const JsonValue answer = ask("describe", {{"protocol", kProtocol}});
  description_ = checked("describe", [&] { return Description::read(answer); });
  description_.facts.try_emplace("library", name_);
}

JsonValue Engine::ask(const char* kind, Json request) {
  request["request"] = kind;
  const std::string line = program_.ask(json_line(request));
  const JsonValue answer = checked(kind, [&] { return JsonValue::parse(line, "JSON"); });
  const auto said = [&](const char* key) {
    return fmt::format("{}: {}", name_, checked(kind, [&] { return answer[key].text(); }));
  };
  if (answer.find("refused")) {
    throw InputError(said("refused"));
  }
  if (answer.find("unavailable")) {
    throw Unavailable(said("unavailable"));
  }
  if (answer.find("failed")) {
    throw ProcessError(said("failed"));
  }
  return answer;
}

void Engine::load(const fs::path& model, DType kv_type, const Setup& setup) {
  const JsonValue answer = ask("load", {{"model", fs::absolute(model).string()},
                                        {"kv_type", name_of(kv_type)},
                                        {"setup", description_.values(setup)}});
  vocabulary_ = checked("load", [&] { return count_in(answer["vocabulary"], 1); });
  context_ = checked("load", [&] {
    return answer.find("context") ? count_in(answer["context"], 1)
                                  : std::numeric_limits<int32_t>::max();
  });
}

EncodedText Engine::tokenize(const std::string& text, bool parse_special) {
  if (!has("tokenizer")) {
    refuse("{} has no tokenizer, and ours cannot read this model; give token ids", name_);
  }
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

void Engine::start(const SessionLimits& limits, bool watched) {
  ask("start", {{"batch", limits.batch},
                {"context", limits.context},
                {"sequences", limits.sequences},
                {"watched", watched}});
}

Evaluation Engine::evaluate(std::span<const TraceRow> tokens, const std::vector<bool>& outputs,
                            const Watch& watch) {
  constexpr std::array kNodeWords = {"none", "layers", "all"};
  std::vector<fs::path> files;
  Json operands = Json::array();
  for (const int64_t row : has("operands") ? watch.operand_rows : std::vector<int64_t>{}) {
    files.push_back(scratch_ / fmt::format("operands-{}.safetensors", files.size()));
    operands.push_back({{"row", row}, {"file", files.back().string()}});
  }
  const fs::path trace = scratch_ / "trace.safetensors";
  ask("evaluate", {{"tokens", tokens_json(tokens, outputs)},
                   {"trace", trace.string()},
                   {"operands", operands},
                   {"nodes", kNodeWords.at(static_cast<size_t>(watch.nodes))},
                   {"keep", watch.keep}});

  // Each file goes once it is read, so that it cannot pass for the next one.
  return checked("evaluate", [&] {
    Evaluation evaluation{line_up_nodes(read_trace(trace), tokens)};
    fs::remove(trace);
    check_logits(evaluation, outputs);
    for (const fs::path& file : files) {
      evaluation.operands.push_back(read_operands(file));
      fs::remove(file);
    }
    return evaluation;
  });
}

void Engine::check_logits(Evaluation& evaluation, const std::vector<bool>& outputs) const {
  std::vector<SeenNode>& nodes = evaluation.nodes;
  std::ranges::stable_partition(nodes, [](const SeenNode& node) { return !node.is_logits(); });
  const bool has_logits = !nodes.empty() && nodes.back().is_logits();
  for (int64_t token = 0; token < std::ssize(outputs); ++token) {
    if (!outputs[token]) {
      if (has_logits) {
        nodes.back().rows[token] = -1;
      }
    } else if (!has_logits || !nodes.back().has(token) ||
               std::ssize(nodes.back().values(token)) != vocabulary_) {
      refuse("the trace has no node \"logits\" with {} values for token {}", vocabulary_, token);
    }
  }
}

double Engine::time(std::span<const TraceRow> tokens, const std::vector<bool>& outputs,
                    int64_t batch) {
  const JsonValue answer =
      ask("time", {{"tokens", tokens_json(tokens, outputs)}, {"batch", batch}});
  return checked("time", [&] { return answer["seconds"].real(); });
}

void Engine::act(const char* kind, int32_t sequence, Json details) {
  details["sequence"] = sequence;
  ask(kind, details);
}

}  // namespace lockstep
