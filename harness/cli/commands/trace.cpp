#include <algorithm>
#include <set>

#include <fnmatch.h>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/models/open.h"
#include "harness/cli/model_flags.h"
#include "harness/cli/setup_flags.h"
#include "harness/outside/shared_model.h"
#include "harness/outside/tracing.h"
#include "harness/support/home.h"
#include "harness/support/json.h"
#include "harness/support/progress.h"
#include "harness/trace/trace_file.h"
#include "harness/trace/tracer.h"

namespace lockstep::cli {
namespace {

/// The patterns of --keep.
class Keeping {
 public:
  explicit Keeping(const Arguments& arguments) : patterns_(arguments.all("--keep")) {}

  bool keeps(const std::string& name, std::string_view op) {
    bool kept = false;
    for (const std::string& pattern : patterns_) {
      if (pattern == op || name == pattern || name.ends_with("." + pattern) ||
          ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0) {
        kept = true;
        matched_.insert(pattern);
      }
    }
    return kept;
  }

  /// Once it has seen every node.
  void check() const {
    for (const std::string& pattern : patterns_) {
      if (!matched_.contains(pattern)) {
        refuse(
            "--keep: \"{}\" matches no node; give an op, a role such as layer_output, or a name "
            "such as blk.0.*",
            printable(pattern));
      }
    }
  }

 private:
  std::vector<std::string> patterns_;
  std::set<std::string> matched_;
};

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

Trace trace_ours(const Arguments& arguments, const Setup& setup, LeadingTokens& input) {
  Runtime runtime(registry(), setup.runtime_options());
  const std::unique_ptr<Model> model = load_model(arguments);
  warn_of_idle_choices(setup, runtime, model->config());
  input = leading_tokens(arguments, lexicon_of(*model), model->config().context);
  const int64_t count = std::ssize(input.schedule);
  Keeping keeping(arguments);
  const auto kept = [&](const Node& node) { return keeping.keeps(node.name(), name_of(node.op)); };
  std::ranges::for_each(model->graph().nodes(), kept);
  keeping.check();

  Progress progress("trace");
  const auto proceed = [&](const Trace& so_far) {
    progress.update(static_cast<double>(so_far.nodes.back().digests.size()) /
                    static_cast<double>(count));
    return true;
  };
  TracedRun run = record_trace(*model, runtime, {{input.schedule}}, setup.batch(),
                               {.keep = kept, .proceed = proceed});
  run.trace.facts = facts_of(*model, runtime, setup.in_effect(runtime, count), run.exact);
  return std::move(run.trace);
}

Trace trace_outside(const Arguments& arguments, const Setup& setup, LeadingTokens& input) {
  const ModelCase question = model_case(arguments);
  SharedModel model(question, {setup}, 0);
  const Lexicon lexicon = model.lexicon();
  input = leading_tokens(arguments, lexicon, lexicon.context);
  Engine& engine = model.engine(setup);
  const Description& description = engine.description();
  warn_of_idle_choices(setup, engine);
  Keeping keeping(arguments);
  Trace trace = record_outside_trace(
      engine, input.schedule, setup.batch(),
      [&](const TracedNode& node) { return keeping.keeps(node.name, node.op); });
  keeping.check();
  trace.facts = {{"model", question.model},
                 {"kv_type", std::string(name_of(question.kv_type))},
                 {"setup", description.in_effect(setup, std::ssize(input.schedule)).to_string()},
                 {"promise", description.exact ? "exact" : "bounded"}};
  trace.facts.insert(description.facts.begin(), description.facts.end());
  return trace;
}

Exit record(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const std::string file = output_file(arguments);
  with_context("--output", [&] { const AtomicFile writable(file); });
  LeadingTokens input;
  const Trace trace = (setup.is_outside() ? trace_outside : trace_ours)(arguments, setup, input);
  write_trace(trace, file);

  const int64_t count = std::ssize(input.schedule);
  const std::string& in_effect = trace.facts.at("setup");
  const int64_t kept = std::ranges::count_if(
      trace.nodes, [](const TracedNode& node) { return node.values.has_value(); });
  const int64_t absent = std::ranges::count_if(
      trace.nodes, [](const TracedNode& node) { return node.digests.empty(); });
  if (input.note) {
    fmt::print(stderr, "{}\n", *input.note);
  }
  if (arguments.has("--json")) {
    print_json({{"tokens", count},
                {"nodes", trace.nodes.size()},
                {"kept", kept},
                {"absent", absent},
                {"setup", in_effect}});
  } else {
    fmt::print("{}: {} tokens, digests of {} nodes and values of {}, with {}\n", file, count,
               std::ssize(trace.nodes) - absent, kept, in_effect);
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
          model_flags() + leading_input_flags() + own + setup_flags(), record};
}

}  // namespace lockstep::cli
