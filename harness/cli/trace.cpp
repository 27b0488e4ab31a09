#include <algorithm>
#include <set>
#include <string>

#include <fnmatch.h>

#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "engine/models/open.h"
#include "harness/cli/command.h"
#include "harness/cli/flags.h"
#include "harness/cli/supervisor.h"
#include "harness/engines/workload.h"
#include "harness/support/home.h"
#include "harness/support/json.h"
#include "harness/support/progress.h"
#include "harness/trace/trace_file.h"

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

Facts facts_of(SharedModel& model, const Side& side, bool exact) {
  Facts facts = {{"model", model.name().model},
                 {"kv_type", std::string(name_of(model.name().kv_type))},
                 {"setup", side.setup.to_string()},
                 {"promise", exact ? "exact" : "bounded"}};
  if (side.can(Capability::kGraph)) {
    facts["model"] = model.model().source().name;
    facts["type"] = name_of(main_type(model.model().source()));
    facts["lockstep"] = version();
    facts["numerics"] = std::to_string(kNumericsVersion);
  }
  const Facts& engine = side.engine->description().facts;
  facts.insert(engine.begin(), engine.end());
  return facts;
}

Trace record_trace(const Arguments& arguments, const ModelOnEngine& opened,
                   const LeadingTokens& input) {
  const Workload workload{.model = opened.model.get(),
                          .script = std::make_shared<Script>(input.script)};
  const Side side{opened.setup.with_batch_cut(workload.widest()), opened.engine};
  Keeping keeping(arguments);
  Progress progress("trace");
  const auto keep = [&](const TracedNode& node) { return keeping.keeps(node.name, node.op); };
  const auto on_step = [&](const RunStep& step) {
    keeping.check();
    progress.update(step.progress);
    return true;
  };
  RecordedRun run = record(
      workload, side, {.watch = {.nodes = Watch::Nodes::kAll, .keep = keep}, .on_step = on_step});
  // A file cannot hold a node that only some tokens have.
  std::erase_if(run.trace.nodes, [](const TracedNode& node) { return !node.own_rows.empty(); });
  run.trace.facts = facts_of(*opened.model, side, run.summary.exact);
  return std::move(run.trace);
}

Exit write_trace_file(const Arguments& arguments) {
  const Setup setup = read_setup(arguments);
  const std::string file = output_file(arguments);
  with_context("--output", [&] { const AtomicFile writable(file); });
  const ModelOnEngine opened(arguments, setup);
  const LeadingTokens input =
      leading_tokens(arguments, opened.info, std::numeric_limits<int64_t>::max());
  const Trace trace = record_trace(arguments, opened, input);
  write_trace(trace, file);

  const int64_t count = input.script.tokens();
  const std::string& in_effect = trace.facts.at("setup");
  const int64_t kept = std::ranges::count_if(
      trace.nodes, [](const TracedNode& node) { return !node.values.empty(); });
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
    fmt::print(output(), "{}: {} tokens, digests of {} nodes and values of {}, with {}\n", file,
               count, std::ssize(trace.nodes) - absent, kept, in_effect);
    if (absent > 0) {
      fmt::print(output(), "{} more lie inside fused kernels; --fusion off records them too\n",
                 absent);
    }
  }
  return kSuccess;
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
          model_flags() + leading_input_flags() + own + setup_flags(), write_trace_file};
}

}  // namespace lockstep::cli
