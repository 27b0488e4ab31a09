#include <algorithm>

#include <fnmatch.h>

#include "engine/base/file.h"
#include "engine/models/open.h"
#include "harness/cli/model_flags.h"
#include "harness/cli/setup_flags.h"
#include "harness/support/home.h"
#include "harness/support/json_text.h"
#include "harness/support/progress.h"
#include "harness/trace/trace_file.h"
#include "harness/trace/tracer.h"

namespace lockstep::cli {
namespace {

bool matches(const std::string& pattern, const Node& node) {
  return pattern == node.role || pattern == name_of(node.op) ||
         ::fnmatch(pattern.c_str(), node.name().c_str(), 0) == 0;
}

std::function<bool(const Node&)> kept_nodes(const Arguments& arguments, const Graph& graph) {
  const std::vector<std::string> patterns = arguments.all("--keep");
  for (const std::string& pattern : patterns) {
    if (std::ranges::none_of(graph.nodes(),
                             [&](const Node& node) { return matches(pattern, node); })) {
      refuse(
          "--keep: \"{}\" matches no node; give an op, a role such as layer_output, or a name "
          "such as blk.0.*",
          printable(pattern));
    }
  }
  return [patterns](const Node& node) {
    return std::ranges::any_of(patterns,
                               [&](const std::string& pattern) { return matches(pattern, node); });
  };
}

Facts facts_of(const Model& model, const Runtime& runtime, const Setup& setup, bool exact) {
  Facts facts = {{"model", model.source().name},
                 {"type", std::string(name_of(main_type(model.source())))},
                 {"kv_type", std::string(name_of(model.kv_type()))},
                 {"setup", setup.to_string()},
                 {"promise", exact ? "exact" : "bounded"},
                 {"lockstep", std::string(version())},
                 {"numerics", std::to_string(kNumericsVersion)}};
  for (const auto& [name, backend] : runtime.backends()) {
    facts.insert(backend.environment.begin(), backend.environment.end());
  }
  return facts;
}

Exit trace(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const std::string file = arguments.text("--output");
  with_context("--output", [&] { const AtomicFile writable(file); });
  Runtime runtime(registry(), setup.runtime_options());
  const std::unique_ptr<Model> model = load_model(arguments);
  warn_of_idle_choices(setup, runtime, model->config());
  const LeadingTokens input = leading_tokens(arguments, *model, model->config().context);
  const int64_t count = std::ssize(input.schedule);

  Progress progress("trace");
  const auto proceed = [&](const Trace& so_far) {
    progress.update(static_cast<double>(so_far.nodes.back().digests.size()) /
                    static_cast<double>(count));
    return true;
  };
  TracedRun run = record_trace(*model, runtime, {{input.schedule}}, setup.batch(),
                               {.keep = kept_nodes(arguments, model->graph()), .proceed = proceed});
  const Setup in_effect = setup.in_effect(runtime, count);
  run.trace.facts = facts_of(*model, runtime, in_effect, run.exact);
  write_trace(run.trace, file);

  const int64_t kept = std::ranges::count_if(
      run.trace.nodes, [](const TracedNode& node) { return node.values.has_value(); });
  const int64_t absent = std::ranges::count_if(
      run.trace.nodes, [](const TracedNode& node) { return node.digests.empty(); });
  if (input.note) {
    fmt::print(stderr, "{}\n", *input.note);
  }
  if (arguments.has("--json")) {
    JsonObject object;
    object.add("tokens", count)
        .add("nodes", run.trace.nodes.size())
        .add("kept", kept)
        .add("absent", absent);
    fmt::print("{}\n", object.add("setup", in_effect.to_string()).text());
  } else {
    fmt::print("{}: {} tokens, digests of {} nodes and values of {}, with {}\n", file, count,
               std::ssize(run.trace.nodes) - absent, kept, in_effect.to_string());
    if (absent > 0) {
      fmt::print("{} more lie inside fused kernels; --fusion off records them too\n", absent);
    }
  }
  return kHeld;
}

}  // namespace

Command trace_command() {
  const Flags own = {
      {"--output", "-o", "FILE", "The trace, a safetensors file", true},
      {"--keep", "", "PATTERN",
       "Also stores the values of an op, a role, or names such as 'blk.0.*'; may be repeated",
       false, true},
      json_flag()};
  return {"trace", "Record a digest of every node and token of a run",
          "lockstep trace -m synth:tiny --tokens 1,2,3 --keep layer_output -o run.safetensors",
          model_flags() + leading_input_flags() + own + setup_flags(), trace};
}

}  // namespace lockstep::cli
